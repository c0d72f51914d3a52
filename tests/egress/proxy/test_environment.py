"""The files and variables that the sandbox's programs get."""

import os
import pwd

from sandbox_core.egress.proxy.proxy_variables import proxy_variables, write_name_files


def test_an_account_from_a_directory_service_is_added_to_passwd(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 0)
    assert "/etc/passwd" not in write_name_files(tmp_path)
    monkeypatch.setattr(os, "getuid", lambda: 1234567)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: ("ann", "hash", uid, 7, "Ann", "/h", "/sh"))
    shown = write_name_files(tmp_path)["/etc/passwd"].read_text()
    assert shown.startswith("ann:x:1234567:7:Ann:/h:/sh\n") and "\nroot:" in shown


def test_every_variable_that_names_another_proxy_is_pointed_at_ours():
    names = ("FTP_PROXY", "npm_config_https_proxy", "PIP_PROXY", "CARGO_HTTP_PROXY")
    variables = proxy_variables(dict.fromkeys((*names, "GOPROXY"), "http://proxy.test"), 81, None)
    assert {variables[name] for name in names} == {"http://127.0.0.1:81"}
    assert "GOPROXY" not in variables
