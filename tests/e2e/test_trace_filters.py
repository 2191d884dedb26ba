"""Each filter selects its own traffic, and leaves a bystander's out."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from harness import LOOPBACK, wait_until
from tracing import ECHO, REQUEST, TraceCase, call, exchange, name_of, tally, this_network, turns

AF_XDP = 44
# Each first echoes one request itself, and then has it done another way.
FIRST = "import os, sys, threading\nos.set_blocking(0, True)\nos.write(0, os.read(0, 4096))\n"
WAIT = "os.write(0, os.read(0, 4096))\n"


def own_cgroups():
    """This process's directory in version 2's hierarchy, and in one of version 1's."""
    places = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    found = {}
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, mount, kind, options = line.split()[:4]
        if kind == "cgroup2":
            found[2] = Path(mount + places[""])
        elif kind == "cgroup" and "pids" in options.split(",") and "pids" in places:
            found[1] = Path(mount + places["pids"])
    return found


class FilterCase(TraceCase):
    def setUp(self):
        super().setUp()
        self.bystander = self.connect()

    def served_by(self, trace):
        exchange(*self.bystander, 5)
        messages = self.messages(trace)
        self.assertLessEqual(set(tally(messages)), {("served", REQUEST, REQUEST)})
        return {pid: count for (pid,), count in tally(messages, "pid").items()}


class Processes(FilterCase):
    def test_threads_and_children_old_and_new(self):
        ways = {
            "old thread":
                "threading.Thread(target=lambda: (os.write(0, bytes(30)), echo())).start()",
            "old child": "os.wait() if os.fork() else (os.write(0, bytes(30)), echo())",
            "new thread": WAIT + "threading.Thread(target=echo).start()",
            "new child": WAIT + "os.wait() if os.fork() else echo()",
            "orphan": WAIT + "os.fork() or echo()",
            "exec": WAIT + f"os.execv(sys.executable, [sys.executable, '-c', {ECHO + 'echo()'!r}])",
        }
        ends = {way: self.echo_process(FIRST + code) for way, code in ways.items()}
        for way, (_, client) in ends.items():
            call(client, 1)
            if way.startswith("old"):
                client.recv(30)
        trace = self.trace("--pid", *[process.pid for process, _ in ends.values()])
        for _, client in ends.values():
            call(client, 10)
        exchange(*self.bystander, 5)
        messages = self.messages(trace)
        self.assertEqual(tally(messages), {("served", REQUEST, REQUEST): 10 * len(ways)})
        for way, (process, client) in ends.items():
            remote = name_of(client.getsockname())
            last = [each for each in messages if each["remote"] == remote][-1]
            self.assertEqual((last["pid"] == process.pid, last["tid"] == last["pid"]),
                             ("thread" in way or way == "exec", "thread" not in way), way)

    def idle_listener(self, port, reuse=False):
        """A process that listens on that port of loopback, and accepts nothing."""
        listener = socket.create_server((LOOPBACK, port), reuse_port=reuse)
        process = self.spawn("sleep", 600, stdin=listener)
        port = listener.getsockname()[1]
        listener.close()
        return process, port

    def leave_unread(self, address, size):
        self.keep(socket.create_connection(address)).sendall(bytes(size))

    def test_unread_requests_are_shown_only_for_the_traced_listener(self):
        process, port = self.idle_listener(0)
        self.keep(socket.create_server(("127.0.0.2", port)))
        for output in "--json", "--packets":
            trace = self.trace("--pid", process.pid, output=(output,))
            self.leave_unread((LOOPBACK, port), 11)
            self.leave_unread(("127.0.0.2", port), 22)
            self.assertEqual(tally(self.messages(trace), "service", "bytes", "outcome"),
                             {(f"{LOOPBACK}:{port}", 11, "pending"): 1})
            self.assertNotIn("127.0.0.2", trace.out)

    def test_a_port_in_another_network_is_not_the_traced_one(self):
        process, port = self.idle_listener(0)
        trace = self.trace("--pid", process.pid)
        code = (f"import socket, subprocess, sys\nsubprocess.run('ip link set lo up'.split())\n"
                f"at = '{LOOPBACK}', {port}\nlistener = socket.create_server(at)\n"
                f"socket.create_connection(at).sendall(bytes(22))")
        subprocess.run(["unshare", "--net", sys.executable, "-c", code], check=True)
        self.leave_unread((LOOPBACK, port), 11)
        self.assertEqual(tally(self.messages(trace), "bytes"), {(11,): 1})

    def test_a_port_that_is_shared_with_another_process_gives_no_unread_requests(self):
        process, port = self.idle_listener(0, reuse=True)
        self.idle_listener(port, reuse=True)
        trace, everything = self.trace("--pid", process.pid), self.trace()
        for _ in range(20):
            self.leave_unread((LOOPBACK, port), 11)
        self.assertEqual(self.messages(trace, may_be_empty=True), [])
        self.assertEqual(tally(self.messages(everything), "kind")["served",], 20)

    def test_trace_ends_with_the_last_process(self):
        process, client = self.echo_process(FIRST + WAIT + "os.fork() or echo()")
        call(client, 1)
        trace = self.trace("--pid", process.pid)
        call(client, 1)
        process.wait()
        self.assertRaises(subprocess.TimeoutExpired, trace.popen.wait, 0.7)
        call(client, 9)
        client.close()
        self.assertEqual(sum(self.served_by(trace.finish()).values()), 10)

    def test_command_keeps_its_output_and_ends_the_trace(self):
        client, server = self.connect()
        code = ECHO + "import os, sys\necho()\nprint('I was', os.getpid())\nsys.exit(5)"
        trace = self.trace("--", sys.executable, "-c", code, stdin=server, output=())
        call(client, 10)
        exchange(*self.bystander, 5)
        client.close()
        served = self.served_by(trace.finish())
        self.assertEqual(served, {int(re.search(r"I was (\d+)", trace.out)[1]): 10})
        self.assertIn("exited with status 5", trace.err)

    def test_duration_ends_a_command_that_ignores_signals(self):
        trace = self.trace("-d", "300ms", "--", "sh", "-c", "trap '' TERM; echo $$; exec sleep 600",
                           output=())
        self.assertFalse(Path("/proc", trace.finish().out.split()[0], "fd").exists())

    def in_pid_namespace(self, *options):
        self.need("unshare")
        prefix = ("unshare", "--pid", "--kill-child", *options)
        if subprocess.run([*prefix, "true"], stderr=subprocess.DEVNULL).returncode != 0:
            self.skipTest("cannot make a pid namespace")
        return prefix

    def test_pids_are_those_of_the_tracers_namespace(self):
        prefix = self.in_pid_namespace("--mount-proc")
        client, server = self.connect()
        code = ECHO + "import os, sys\nprint('I am', os.getpid(), file=sys.stderr)\necho()"
        inside = self.trace("--", sys.executable, "-c", code, stdin=server, prefix=prefix)
        pid = int(wait_until(lambda: re.search(r"I am (\d+)\n", inside.err), "the command")[1])
        outside = self.trace("--pid", inside.pid)
        call(client, 10)
        ((host_pid, count),) = self.served_by(outside).items()
        self.assertRegex(Path(f"/proc/{host_pid}/status").read_text(), rf"NSpid:.*\t{pid}\n")
        client.close()
        self.assertEqual((self.served_by(inside.finish()), count), ({pid: 10}, 10))

    def test_pid_needs_a_matching_proc(self):
        trace = self.whylate("trace", "--pid", 1, "--netns", this_network(), code=1,
                             prefix=self.in_pid_namespace())
        self.assertIn("--mount-proc", trace.err)


class Cgroups(FilterCase):
    def make(self, group):
        try:
            group.mkdir()
        except OSError as error:
            self.skipTest(f"cannot make a cgroup: {error}")

        def remove():
            wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
            group.rmdir()
        self.addCleanup(remove)
        return group

    def check(self, version):
        home = own_cgroups().get(version) or self.skipTest(f"cgroup v{version} is not mounted")
        group = self.make(home / self.directory.name)
        below = self.make(group / "below")
        (member, _), (nested, _), (joiner, _), (leaver, _) = ends = [
            self.echo_process() for _ in range(4)]
        for process, place in (member, group), (nested, below), (leaver, group):
            (place / "cgroup.procs").write_text(str(process.pid))
        trace = self.trace("--cgroup", group)
        for _, client in ends:
            call(client, 3)
        (below / "cgroup.procs").write_text(str(joiner.pid))
        (home / "cgroup.procs").write_text(str(leaver.pid))
        for _, client in ends[:3]:
            call(client, 10)
        self.assertEqual(self.served_by(trace),
                         {member.pid: 13, nested.pid: 13, joiner.pid: 10, leaver.pid: 3})

    def test_version_1(self):
        self.check(1)

    def test_version_2(self):
        self.check(2)

    def test_a_monitor_fails_when_its_container_is_gone(self):
        home = next(iter(own_cgroups().values()), None) or self.skipTest("no cgroup is mounted")
        identity = os.urandom(32).hex()
        group = self.make(home / f"docker-{identity}.scope")
        monitor = self.start("monitor", "--container", identity[:12])
        wait_until(lambda: "tracing;" in monitor.err, "the monitor to start")
        group.rmdir()
        self.addCleanup(group.mkdir)  # for make() to remove
        self.assertIn("the monitored processes have ended", monitor.finish(1).err)

    def test_a_container_is_found_by_its_id_and_named_in_culprits(self):
        home = next(iter(own_cgroups().values()), None) or self.skipTest("no cgroup is mounted")
        identity = os.urandom(32).hex()
        group = self.make(home / f"docker-{identity}.scope")
        member, client = self.echo_process(
            "import os, time\nos.set_blocking(0, True)\n"
            "while data := os.read(0, 4096):\n    time.sleep(0.01)\n    os.write(0, data)")
        _, bystander = self.echo_process()
        (group / "cgroup.procs").write_text(str(member.pid))
        trace = self.trace("--container", identity[:12], "--spike", "1ms")
        for end in client, bystander:
            call(end, 5)
        self.assertEqual(self.served_by(trace), {member.pid: 5})
        self.assertIn(f" in container {identity[:12]} (pid {member.pid})",
                      str(trace.summary["causes"]))


class Bypass(FilterCase):
    def test_af_xdp_is_noticed(self):
        try:
            end = self.keep(socket.socket(AF_XDP, socket.SOCK_RAW))
        except OSError as error:
            self.skipTest(f"cannot open an AF_XDP socket: {error}")
        user = self.spawn("sleep", "600", stdin=end)
        self.assertIn("uses AF_XDP", self.whylate("trace", "--pid", user.pid, "-d", "0.1s").err)

    def test_a_bypass_library_is_noticed_and_an_ordinary_program_is_not(self):
        library = self.directory / "libonload.so"
        library.write_bytes(bytes(4096))
        code = "import mmap, sys, time\nkept = [mmap.mmap(0, 0, prot=mmap.PROT_READ)]\nprint()\n"
        with library.open("rb") as file:
            user = self.spawn(sys.executable, "-uc", code + "time.sleep(600)", stdin=file,
                              stdout=subprocess.PIPE)
        self.addCleanup(user.stdout.close)
        user.stdout.readline()
        pids = f"{user.pid},{self.spawn('sleep', '600').pid}"
        said = self.whylate("trace", "--pid", pids, "-d", "0.1s").err
        self.assertEqual(re.findall(r"process (\d+) uses (\w+)", said), [(str(user.pid), "Onload")])


class Sockets(FilterCase):
    def test_port_selects_both_ends(self):
        client, server = self.connect()
        trace = self.trace("--port", server.getsockname()[1])
        exchange(client, server, 10)
        exchange(*self.bystander, 5)
        self.assertEqual(tally(self.messages(trace)), turns(10))

    def test_port_selects_an_unconnected_udp_client(self):
        client, server, other_client, other_server = ends = [
            self.keep(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(4)]
        for end in ends[1::2]:
            end.bind((LOOPBACK, 0))
        trace = self.trace("--port", server.getsockname()[1])
        for asker, answerer in [(client, server), (other_client, other_server)] * 10:
            asker.sendto(bytes(REQUEST), answerer.getsockname())
            answerer.sendto(*answerer.recvfrom(REQUEST))
            asker.recv(REQUEST)
        self.assertEqual(tally(self.messages(trace), "kind"), {("called",): 10, ("served",): 10})

    def test_filters_combine(self):
        listener = self.listen()
        (both, _), (pid_only, _), _ = ends = [
            self.echo_process(listener=listener), self.echo_process(),
            self.echo_process(listener=listener)]
        trace = self.trace("--pid", f"{both.pid},{pid_only.pid}", "-p", listener.getsockname()[1])
        for _, client in ends:
            call(client, 10)
        self.assertEqual(self.served_by(trace), {both.pid: 10})

    def test_namespace_by_name(self):
        name = self.directory.name
        if subprocess.run(["ip", "netns", "attach", name, str(os.getpid())]).returncode != 0:
            self.skipTest("cannot name a network namespace")
        self.addCleanup(subprocess.run, ["ip", "netns", "delete", name], check=True)
        trace = self.trace("--netns", name)
        exchange(*self.bystander, 5)
        self.enter_network_namespace()
        exchange(*self.connect(), 10)
        self.assertEqual(tally(self.messages(trace)), turns(5))

    def test_filters_that_name_nothing(self):
        for arguments, words in ((("--pid", 2**22 + 1), "no process"),
                                 (("--cgroup", self.directory), "not a cgroup"),
                                 (("--netns", self.directory), "not a network namespace"),
                                 (("--", self.directory / "absent"), "cannot run")):
            recording = self.path()
            trace = self.whylate("trace", "-o", recording, *arguments, code=1)
            self.assertRegex(trace.err, rf"\A.*{words}.*; .*\n\Z")
            self.assertFalse(recording.exists())
