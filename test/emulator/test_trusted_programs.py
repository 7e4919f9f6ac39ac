"""Debian's programs, unmodified, as the trusted programs of a guest that has no NIC."""

import contextlib
import hashlib
import http.client
import http.server
import random
import re
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cairn.errors import find_program
from harness import BUILD, QUIET, SOURCE, cairn, linux, running, system_file, until
from outside import outside
from trusted import GUEST, HOST, HOST6, MACHINES, OTHER_HOST, Site, trusting, vault

pytestmark = pytest.mark.xdist_group("trusted programs")

NAME, UNLISTED_NAME = "library.test", "unlisted.test"
DATA = random.Random(6).randbytes(300_000)
DIGEST = hashlib.md5(DATA).hexdigest()

PROGRAMS = [
    {
        "program": "/usr/bin/curl",
        "libraries": ["/usr/lib/x86_64-linux-gnu/ossl-modules/*.so"],
        "connect": [f"{HOST}:80", f"[{HOST6}]:80", f"{NAME}:443", "127.0.0.1:80"],
    },
    {"program": "/usr/bin/ssh", "connect": [f"{HOST}:22"]},
    {"program": "/usr/sbin/sshd", "listen": [22]},
    {"program": "/usr/sbin/nginx", "listen": [80]},
    {"program": "/usr/bin/redis-server", "listen": [6379]},
    {"program": "/usr/bin/redis-benchmark", "connect": ["127.0.0.1:6379"]},
    {
        "program": "/usr/bin/python3",
        "libraries": ["/usr/lib/python3.11/lib-dynload/*.so"],
        "connect": ["127.0.0.1:7", "[::1]:7", f"{NAME}:7", f"{NAME}:443"],
        "listen": [7],
    },
    {"program": "/bin/ping", "connect": [f"{HOST}:*", f"[{HOST6}]:*"]},
    {"program": "/relay", "root": ["old.ext4", "new"], "connect": [f"{NAME}:80"], "listen": ["*"]},
]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(DATA)

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(hashlib.md5(body).hexdigest().encode())


@contextlib.contextmanager
def web_server(listener):
    with http.server.ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def certified(folder):
    """Leaves certificate.pem in the folder."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = f"openssl req -x509 -nodes -newkey ed25519 -subj /CN={NAME}"
    options = ["-addext", f"subjectAltName=DNS:{NAME}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def two_versions(folder):
    """Leaves the Go program in the disk image old.ext4, and another version of it in new/."""
    for name, ending in {"old": b"", "new": b"version 2"}.items():
        (folder / name).mkdir()
        (folder / name / "relay").write_bytes((BUILD / "test/trusted/relay").read_bytes() + ending)
        (folder / name / "relay").chmod(0o755)
    mke2fs = [find_program("mke2fs", package="e2fsprogs"), "-t", "ext4", "-d", "old"]
    subprocess.run([*mke2fs, "old.ext4", "8M"], cwd=folder, capture_output=True, check=True)


@pytest.fixture(scope="module", params=MACHINES)
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    context = certified(folder)
    two_versions(folder)
    files = {
        "/": SOURCE / "test/trusted/files",
        "/root/relay": folder / "new/relay",
        "/etc/ssl/certs/ca-certificates.crt": folder / "certificate.pem",
        "/srv/data": DATA,
    }
    keys = linux(GUEST, memory="320M", disks=[{"image": "old.ext4"}], **request.param)
    # The machine's own initrd has the modules for its kernel.
    layers = (BUILD / "test/trusted/programs.img", keys["initrd"])
    keys["initrd"] = folder / "layers.img"
    keys["initrd"].write_bytes(b"".join(layer.read_bytes() for layer in layers))
    names = dict.fromkeys((NAME, UNLISTED_NAME), HOST)
    with vault(folder, PROGRAMS, files, names=names, **keys) as site:
        secure = context.wrap_socket(
            site.listener(443), server_side=True, do_handshake_on_connect=False
        )
        with (
            web_server(site.listener(80)),
            web_server(site.listener(80, HOST6)),
            web_server(secure),
        ):
            yield site
        assert "crashed" not in site.session.output
        assert site.kernel_complaints() == ""
        assert "trusted" not in site.ask("log", f"{GUEST}/vmm")


@pytest.fixture(autouse=True)
def logs_for_a_failure(request):
    """pytest shows what is printed only for a test that has failed."""
    site = "site" in request.fixturenames and request.getfixturevalue("site")
    yield
    if site:
        print(site.ask("log", f"{GUEST}/vmm"), site.ask("log", "netsvc"), sep="\n")


def get(site, port, path):
    with contextlib.closing(http.client.HTTPConnection(GUEST)) as client:
        client.sock = site.connect(port)
        client.request("GET", path)
        response = client.getresponse()
        assert response.status == 200
        return response.read()


def test_the_guest_has_only_loopback_and_other_programs_reach_nothing(site):
    assert site.output("ls /sys/class/net") == "lo\n"
    status, printed = site.attempt(f"busybox wget -O - http://{HOST}/")
    assert status != 0
    assert "Network is unreachable" in printed


def test_curl_downloads_and_uploads_by_http(site):
    assert site.output(f"curl -sS http://{HOST}/ | md5sum").startswith(DIGEST)
    assert site.output(f"curl -sS -T /srv/data http://{HOST}/") == DIGEST


def test_curl_uses_ipv6(site):
    site.await_address6()
    assert site.output(f"curl -sS 'http://[{HOST6}]/' | md5sum").startswith(DIGEST)


def test_curl_speaks_https_to_a_listed_name_and_no_other_name_is_asked_for(site):
    status, printed = site.attempt(f"curl -sS https://{UNLISTED_NAME}/")
    assert (status, printed) == (6, f"curl: (6) Could not resolve host: {UNLISTED_NAME}\n")
    assert site.output(f"curl -sS https://{NAME}/ | md5sum").startswith(DIGEST)
    assert set(until(site.questions)) == {NAME}
    assert not any(b"unlisted" in frame for frame in site.frames())


def test_curl_may_load_a_provider_of_openssl(site):
    command = f"OPENSSL_CONF=/etc/ssl/legacy.cnf LD_DEBUG=files curl -s -o /tmp/got https://{NAME}/"
    assert site.output(f"{command} 2>&1 | grep 'calling init: .*/legacy.so'")
    assert site.output("md5sum /tmp/got").startswith(DIGEST)


def pass_on(source, target):
    while data := source.recv(1 << 16):
        target.sendall(data)
    with contextlib.suppress(OSError):  # Its other end may have left by now.
        target.shutdown(socket.SHUT_WR)


def test_ssh_logs_in_to_sshd_by_way_of_the_wire(site):
    site.output("mkdir -p /run/sshd && ssh-keygen -q -t ed25519 -N '' -f /root/key")
    site.start("/usr/sbin/sshd -D -e", "listening on 0.0.0.0")
    ssh = f"ssh -q -i /root/key -o StrictHostKeyChecking=no {HOST}"
    command = f"{ssh} 'echo $SSH_CONNECTION >&2; cat' </srv/data | md5sum"
    with site.listener(22) as listener, site.connect(22) as server, ThreadPoolExecutor() as pool:
        printed = pool.submit(site.output, command)
        with listener.accept()[0] as client:
            pool.submit(pass_on, client, server)
            pool.submit(pass_on, server, client)
            ends = f"{HOST} {server.getsockname()[1]} {server.getpeername()[0]} 22"
            assert printed.result() == f"{ends}\n{DIGEST}  -\n"


def test_nginx_serves_files_from_its_workers_and_across_a_reload(site):
    site.output("mkdir -p /var/lib/nginx && nginx")
    master = site.output("until cat /tmp/nginx.pid 2>/dev/null | grep .; do sleep 0.2; done")
    assert get(site, 80, "/data") == DATA
    assert site.output("curl -sS http://127.0.0.1/data | md5sum").startswith(DIGEST)
    worker, client = get(site, 80, "/worker").decode().split()
    assert (int(worker) != int(master), client) == (True, HOST)

    site.output(f"nginx -s reload; while [ -e /proc/{worker} ]; do sleep 0.2; done")
    assert get(site, 80, "/data") == DATA
    site.output("nginx -s quit; while [ -e /tmp/nginx.pid ]; do sleep 0.2; done")
    assert site.output("grep -v notice /tmp/nginx.log; true") == ""


def test_redis_serves_the_wire_and_loopback_and_saves_in_a_child(site):
    site.start("redis-server --protected-mode no --dir /tmp", "Ready to accept")
    site.output("redis-benchmark -q -c 10 -n 200 -t incr")
    with site.connect(6379) as client, client.makefile("rb") as answers:
        client.sendall(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n%s\r\n" % (len(DATA), DATA))
        client.sendall(b"BGSAVE\r\nGET counter:__rand_int__\r\nGET k\r\n")
        expected = b"+OK\r\n+Background saving started\r\n$3\r\n200\r\n"
        expected += b"$%d\r\n%s\r\n" % (len(DATA), DATA)
        assert answers.read(len(expected)) == expected
        site.output("until [ -e /tmp/dump.rdb ]; do sleep 0.2; done")
        client.sendall(b"SHUTDOWN NOSAVE\r\n")
        assert answers.read() == b""


def test_python_uses_threads_both_loopbacks_a_name_and_udp(site):
    with site.listener(7, kind=socket.SOCK_DGRAM) as server, ThreadPoolExecutor() as pool:
        printed = pool.submit(site.output, f"python3 /root/sockets.py {NAME} {OTHER_HOST}")
        data, sender = server.recvfrom(100)
        server.sendto(data.upper(), sender)
        assert printed.result().splitlines() == [
            "127.0.0.1 True",
            "::1 True",
            f"b'HELLO' ('{HOST}', 7)",
            "Permission denied",
        ]


@pytest.mark.long
def test_python_speaks_https_with_the_modules_that_it_loads(site):
    trust = "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"
    assert site.output(f"{trust} python3 /root/fetch.py https://{NAME}/").split() == [DIGEST] * 3


def test_ping_gets_answers(site):
    site.await_address6()
    for address in (HOST, HOST6):
        printed = site.output(f"/bin/ping -n -c 2 -i 0.2 -w 3600 {address}")
        assert f"64 bytes from {address}: icmp_seq=2 ttl=64" in printed


def test_a_static_go_program_runs_from_a_disk_in_both_versions_during_an_upgrade(site):
    site.output("mount /dev/vda /mnt")
    site.start(f"/mnt/relay :8080 {NAME}:80", "listening on")
    assert get(site, 8080, "/") == DATA
    site.output("cp /root/relay /mnt/new && mv /mnt/new /mnt/relay && sync")
    site.start(f"/mnt/relay :8081 {NAME}:80", "listening on")
    assert (get(site, 8080, "/"), get(site, 8081, "/")) == (DATA, DATA)


@pytest.mark.long
def test_curl_uploads_and_downloads_on_vt_x(tmp_path):
    """Bochs itself is the server: FTP for TCP, and TFTP for UDP."""
    programs = [{"program": "/usr/bin/curl", "connect": ["10.0.2.2:69", "10.0.2.4:*"]}]
    keys = {"initrd": BUILD / "test/trusted/curl.img"}
    keys["cmdline"] = QUIET
    text = DATA[:150_000].hex()  # Its TFTP server clears what follows a zero in a block.
    guest = trusting(tmp_path / "vault.img", programs, {"/data": text}, **keys)
    with running(tmp_path, [guest], "--cpu", "intel") as system:
        site = Site(system, None, tmp_path)
        until(lambda: "10.0.2.15" in site.ask("net"))
        site.output("curl -sS -T /data tftp://10.0.2.2/data")
        site.output("curl -sS ftp://10.0.2.4/data | cmp - /data")


@pytest.mark.long
def test_systemd_starts_servers_from_a_debian_disk_and_forward_reaches_one(tmp_path):
    image = tmp_path / "debian.ext4"
    with cairn("image", "root", "-o", image, "nginx", "openssh-server") as session:
        assert session.wait() == 0, session.output
    pam = "/usr/lib/x86_64-linux-gnu/security/*.so"
    programs = [
        {"root": image, "program": "/usr/sbin/nginx", "listen": [80]},
        {"root": image, "program": "/usr/sbin/sshd", "listen": [22], "libraries": [pam]},
        {"root": image, "program": "/bin/ssh", "connect": ["localhost:22"]},
    ]
    keys = {"cmdline": "console=ttyS0 root=/dev/vda quiet", "disks": [{"image": image}]}
    file = system_file(tmp_path, linux(GUEST, trusted=programs, **keys))
    with (
        outside() as world,
        cairn("run", file, "--forward", "8080:80", through=world.enter) as session,
    ):
        session.expect("root@debian:~# ")
        session.send("echo STATE $(systemctl is-system-running --wait) END\n")
        assert session.expect(re.compile(r"STATE (\w+) END"))[1] == "running"
        session.send(
            "ssh-keygen -q -t ed25519 -N '' -f key && install -D key.pub .ssh/authorized_keys; echo"
            " LOGIN $(ssh -nq -i key -o StrictHostKeyChecking=no localhost whoami) END\n"
        )
        assert session.expect(re.compile(r"LOGIN (\w*) ?END"))[1] == "root"
        assert b"Welcome to nginx!" in world.run("curl", "--noproxy", "*", "http://127.0.0.1:8080/")
        session.send("poweroff\n")
        assert session.wait() == 0
