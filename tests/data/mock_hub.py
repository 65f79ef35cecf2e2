"""The part of the Hugging Face Hub's HTTP interface that reading a dataset needs, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
ROUTE_PATTERN = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?")


def describe_path(path, files):
    if path not in files:
        return {"type": "directory", "path": path, "oid": COMMIT}
    oid = hashlib.sha1(files[path]).hexdigest()
    return {"type": "file", "path": path, "size": len(files[path]), "oid": oid}


def list_paths(files):
    """Return the files and all their directories."""
    return sorted(
        {"/".join(name.split("/")[: n + 1]) for name in files for n in range(name.count("/") + 1)}
    )


class HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content_Length": len(body),
            "X_Repo_Commit": COMMIT,
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url = urlsplit(self.path)
        match = ROUTE_PATTERN.fullmatch(unquote(url.path))
        if not match or match[1] not in self.server.repositories:
            return self.send_reply(404, X_Error_Code="RepoNotFound")
        name, route, revision, path = match.groups()
        files = self.server.repositories[name]
        paths = list_paths(files)
        if revision not in (None, "main", COMMIT):
            return self.send_reply(404, X_Error_Code="RevisionNotFound")
        if route in (None, "revision"):
            siblings = [{"rfilename": file} for file in files]
            return self.send_reply(200, {"id": name, "sha": COMMIT, "siblings": siblings})
        if route == "paths-info":
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            return self.send_reply(
                200, [describe_path(p, files) for p in form["paths"] if p in paths]
            )
        if route == "tree" and (not path or (path in paths and path not in files)):
            is_recursive = "recursive=true" in url.query.lower()
            prefix = path and path + "/"
            children = [
                child
                for child in paths
                if child.startswith(prefix) and (is_recursive or "/" not in child[len(prefix) :])
            ]
            return self.send_reply(200, [describe_path(child, files) for child in children])
        if route == "resolve" and path in files:
            return self.send_file(name, path, files[path])
        return self.send_reply(404, X_Error_Code="EntryNotFound")

    do_HEAD = do_POST = do_GET

    def send_file(self, name, path, content):
        if self.command == "GET":
            self.server.fetched_paths.add(f"{name}/{path}")
        etag = f'"{hashlib.sha1(content).hexdigest()}"'
        if match := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            part = content[int(match[1]) : int(match[2] or len(content)) + 1]
            return self.send_reply(206, part, ETag=etag)
        return self.send_reply(200, content, ETag=etag)


@contextmanager
def serve_repositories(repositories):
    """`repositories` maps each id to its files. The server records `fetched_paths`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler) as server:
        server.repositories = repositories
        server.fetched_paths = set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
