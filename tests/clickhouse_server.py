"""ClickHouse's own engine, chdb, behind as much of the server's HTTP interface as a client needs.

The engine runs every statement. This front only checks the password, keeps sessions, passes on
settings and an INSERT's data, and streams results as the server does.
"""

import base64
import json
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from database_servers import PASSWORD

# With these, standard SQL makes a table.
SETTINGS = {"data_type_default_nullable": 1, "create_table_empty_primary_key_by_default": 1}
_OF_HTTP = re.compile(r"session_|query_id|wait_end|client_protocol|database$|.*http|send_progress")
_DATA = re.compile(rb"(INSERT .*?) input\((.*?)\) FORMAT (\w+)\n(.*)", re.DOTALL)
_FORMAT = re.compile(r"(.*)\sFORMAT (\w+)\s*", re.DOTALL)
_LOGIN = "Basic " + base64.b64encode(f"tester:{PASSWORD}".encode()).decode()


@contextmanager
def clickhouse():
    """Yields an address whose database's name goes after its last slash."""
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, __file__, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server,
    ):
        port = int(server.stdout.readline())
        try:
            yield f"clickhouse://tester:{PASSWORD}@127.0.0.1:{port}/?{urlencode(SETTINGS)}"
        finally:
            server.kill()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        given, self.has_begun = dict(parse_qsl(urlsplit(self.path).query)), False
        try:
            if self.headers["Authorization"] != _LOGIN:
                raise RuntimeError("Code: 516. DB::Exception: tester: Authentication failed")
            with self.session(given) as session:
                self.answer(session, body, given.get("query_id", ""))
        except Exception as error:
            text = f"{error} (version 0)\n".encode()
            if self.has_begun:  # As the server: the error follows the rows, and the stream breaks.
                self.chunk(text)
                self.close_connection = True
            else:
                self.reply(500, text, {"X-ClickHouse-Exception-Code": "1"})

    @contextmanager
    def session(self, given):
        sessions, name = self.server.sessions, given.get("session_id")
        if name not in sessions and given.get("session_check") == "1":
            raise RuntimeError("Code: 372. DB::Exception: Session not found")
        session, applied = sessions.get(name) or (chdb.connect(f"{self.server.folder}/data"), {})
        if name:
            sessions[name] = session, applied
        for setting, value in given.items() - applied.items():
            if not _OF_HTTP.match(setting):
                session.query(f"SET {setting} = '{value}'")
                applied[setting] = value
        if "database" in given:
            session.query(f"USE `{given['database']}`")
        try:
            yield session
        finally:
            if not name:
                session.close()

    def answer(self, session, body, query_id):
        if data := _DATA.fullmatch(body):
            (file := Path(self.server.folder, query_id)).write_bytes(data[4])
            body = b"%s file('%s', '%s', %s)" % (data[1], bytes(file), data[3], data[2])
        sql, form = body.decode(), "TabSeparated"
        if sql == "SYSTEM END SESSIONS":  # As their timeout would
            self.server.sessions.clear()
            return self.reply(200, b"")
        if found := _FORMAT.fullmatch(sql):
            sql, form = found.groups()
        # chdb takes no id for a query, so that goes into its text.
        sql = re.sub(r"^(KILL .*)query_id = '(\w+)'", r"\1startsWith(query, '/* \2')", sql)
        is_long = form == "ArrowStream" and "throwIf" in sql and sql.startswith("SELECT")
        sql = f"/* {query_id} */ {sql}"
        if is_long:
            return self.stream(session, sql)
        result = session.query(sql, form)
        summary = {"written_rows": str(result.rows_written())}
        return self.reply(200, result.bytes(), {"X-ClickHouse-Summary": json.dumps(summary)})

    def stream(self, session, sql):
        """chdb gives a whole Arrow stream for each block, and the server one for all."""
        with closing(session.send_query(sql, "ArrowStream")) as blocks:
            for block in blocks:
                table = pa.ipc.open_stream(block.bytes()).read_all()
                if not self.has_begun:
                    self.has_begun = True
                    self.send_response(200)
                    self.send_header("Transfer-Encoding", "chunked")
                    self.end_headers()
                    self.chunk(table.schema.serialize().to_pybytes())
                for batch in table.to_batches():
                    self.chunk(batch.serialize().to_pybytes())
        self.chunk(b"")

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    import chdb
    import pyarrow as pa

    http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    http.folder, http.sessions = sys.argv[1], {}
    engine = chdb.connect(f"{http.folder}/data")  # It runs as long as one connection is open.
    threading.Thread(target=http.serve_forever, daemon=True).start()
    print(http.server_port, flush=True)
    sys.stdin.read()
