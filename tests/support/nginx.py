"""A real nginx on loopback, which ends TLS in front of a server."""

import socket
import subprocess
from contextlib import contextmanager

from support.processes import free_port
from support.programs import program
from support.traffic import eventually

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        %s
    }
}
"""


@contextmanager
def nginx(folder, locations):
    """Yields its address. Its certificate is `cert.pem` in the folder."""
    port = free_port()
    certify = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 -subj /CN=localhost"
    names = "-addext", "subjectAltName=DNS:localhost"
    subprocess.run([program("openssl"), *certify.split(), *names], cwd=folder, check=True, capture_output=True)
    (folder / "nginx.conf").write_text(CONFIG % (port, locations))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            eventually(listening)
            yield f"https://localhost:{port}"
        finally:
            process.terminate()
