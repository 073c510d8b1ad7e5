"""`%why`."""

from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand

from ipyray import session
from ipyray.flags.cluster import REPORT
from ipyray.magics.grammar import Grammar, described
from ipyray_runtime.errors import IpyrayError

LINE = Grammar("%why", [REPORT])


@magics_class
class WhyMagics(Magics):
    @no_var_expand
    @line_magic
    @described(LINE)
    def why(self, line: str) -> None:
        """Explain the last failure, from its symptom to its root cause.

            %why [NAME] [--report FILE]

        NAME is a job, an actor, a sweep, a kept value or a node. For work that is still running,
        it shows what that waits for and its live stack. It works after the cluster has gone.
        For example:

            %why simulator --report bug.html
        """
        words, given, _ = LINE.parse(line, session.current().namespace)

        from ipyray.cells.explanation import why

        try:
            # Messages quote names in backticks, and people paste them.
            print(why(words[0].strip("`") if words else "", report=given.get("report")))
        except IpyrayError as error:
            LINE.refuse(str(error))
        if "report" in given:
            print(f"Wrote {given['report'].expanduser().absolute()}")
