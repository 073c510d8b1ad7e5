"""What one run leaves in its worker does not reach the next."""


def test_a_thread_that_outlives_its_cell_gets_a_note_and_its_worker_retires(notebook):
    notebook.run("""import os, psutil, threading, time
rows = []
def fill():
    while True:
        time.sleep(0.05); rows.append(1); print("late line")
""")
    first = notebook.run("%%remote pid\nthreading.Thread(target=fill).start()\nos.getpid()")
    assert "A thread outlived this cell (`Thread-" in first.stdout
    second = notebook.run("%%remote\ntime.sleep(0.3); print(os.getpid() != pid)")
    assert (second.stdout, second.stderr) == ("True\n", "")
    notebook.eventually("not psutil.pid_exists(pid)", timeout=30)


def test_idle_and_joined_threads_cost_no_worker(notebook):
    cell = """%%remote pid
import concurrent.futures, os, threading
pool = concurrent.futures.ThreadPoolExecutor(2)
list(pool.map(lambda n: n, range(4)))
thread = threading.Thread(target=lambda: None); thread.start(); thread.join()
del thread, pool
os.getpid()
"""
    assert notebook.run(cell).stdout == ""
