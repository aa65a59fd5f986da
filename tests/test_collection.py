import subprocess
import sys


def test_ids_are_the_same_in_another_process(request):
    """The workers refuse to run if theirs differ, so an id that holds the time would fail a run by chance."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "--verbosity=-1", "--color=no", "tests"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=True)
    assert {item.nodeid for item in request.session.items} - set(done.stdout.splitlines()) == set()
