"""A Job among the inputs of remote work."""

from tests.harness import COUNT_CHUNKS


def test_a_job_stands_for_its_result_which_stays_on_the_cluster(notebook):
    notebook.run(COUNT_CHUNKS + "import numpy as np, os, time")
    notebook.run(
        """%%remote made --bg
while not os.path.exists('make'): time.sleep(0.01)
np.ones(1_000_000)"""
    )
    notebook.run("%%remote total --bg\nmade[0] = 5\nfloat(made.sum())")
    assert notebook.value("[made.done(), total.done()]") == [False, False]
    notebook.run("open('make', 'w').close()")
    notebook.run("%%remote\nboth = [total, float(made.sum())]\nmade[:] = 0")
    assert notebook.value("[both, moved]") == [[1_000_004, 1_000_000], []]
    assert notebook.value("float(made.result().sum())") == 1_000_000


def test_jobs_without_variables_inside_lists_and_as_items(notebook):
    notebook.run(
        """step = ipyray.remote(lambda rows: [*rows, len(rows)])
chained = step(step.remote(step.remote([])))
jobs = [step.remote([7]), step.map_remote([[], [9]])]
lengths = ipyray.remote(len).map(jobs)"""
    )
    notebook.run("%%remote\nfirst = jobs[0]\nfirst.append('x')\nrest = jobs[1:]")
    assert notebook.value("[chained, lengths, first, rest, [job.state for job in jobs]]") == [
        [0, 1, 2],
        [2, 2],
        [7, 1, "x"],
        [[[0], [9, 1]]],
        ["done", "done"],
    ]


def test_a_result_of_the_notebooks_class_works_in_an_actor(notebook):
    notebook.run(
        """import math
class Root:
    def of(self, x): return math.sqrt(x)
root = ipyray.remote(Root).remote()"""
    )
    notebook.run("%%remote\nthree = root.of(9)")
    notebook.run("%%actor user\ndef use(tool, x): return tool.of(x)")
    assert notebook.value("[three, user.use(root, 16)]") == [3, 4]


def test_a_result_that_stayed_on_the_cluster_is_the_value_itself(notebook):
    notebook.run("%%remote job --bg --keep big\nbig = list(range(10))\n{'big': big}")
    notebook.run("%%remote\ntotal = sum(job['big'])")
    assert notebook.value("total") == 45


def test_a_failed_job_fails_the_work_that_needs_it(notebook):
    notebook.run("%%remote broken --bg\n1 / 0")
    cell = notebook.fails("%%remote\nbroken + 1", "IpyrayError")
    assert "`broken`" in cell.message and "ZeroDivisionError: division by zero" in cell.message
