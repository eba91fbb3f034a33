import json
import subprocess
import sys

from tests.support.events import point
from tests.support.instance import wait_for
from tests.ways_out.support import example, run_example


def test_the_commands_and_the_python_examples_run(instance, state):
    state.put("a", geometry=point(-74, 40.7), v=1)
    assert run_example(instance, "reader.md", "read_revisions") == "a 1 {'v': 1}\n"
    state.put("b", geometry=point(3, 4))
    state.delete("b")
    assert run_example(instance, "reader.md", "read_revisions") == "b 1 {}\nb 2 deleted\n"
    assert run_example(instance, "reader.md", "LiveView") == "a POINT (-74 40.7)\n"
    assert json.loads(run_example(instance, "reader.md", "--bbox").splitlines()[0]) == state.features["a"]


def test_a_users_faust_app_sees_deletes_and_no_aborted_record(instance, state):
    state.put("a", "b")
    state.abort("never")
    (instance.folder / "watch.py").write_text(example("reader.md", "faust.App"))
    app = instance.spawn("-A", "watch", "worker", command=[sys.executable, "-m", "faust"])
    wait_for(lambda: "features: ['a', 'b']" in app.log.read_text())
    state.abort("never")
    state.put("never again", "c")
    state.delete("a", "never again")
    wait_for(lambda: app.log.read_text().rstrip().endswith("features: ['b', 'c']"))
    assert "'never'" not in app.log.read_text()


def test_the_workers_own_app_refuses_agents_and_tables(instance):
    code = """
from stream_app import StreamAppError, app
for add in (lambda: app.agent()(lambda stream: None), lambda: app.Table("mine")):
    try:
        add()
    except StreamAppError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=instance.folder, env=instance.env, text=True)
    assert printed.count("docs/reader.md") == 2
