import pytest

from sandbox_core.policy.variables import VariableRules

SECRETS = """MY_PRIVATEKEY DATABASE_PW SLACK_WEBHOOK_URL DISCORD_WEBHOOK AWS_SECRETKEY MYSQL_PWD
    s3_accesskey OPENAI_APIKEY GITHUB_TOKEN REGISTRY_CREDS"""
ORDINARY = """PWD OLDPWD PATH PWDEBUG PW_TEST_REPORTER WEBHOOK_PORT WEBHOOKS_ENABLED SSH_AUTH_SOCK
    KEYBOARD MONKEY HOTKEY KEYTIMEOUT TOKENIZERS_PARALLELISM GOPRIVATE GIT_AUTHOR_NAME API_URL"""


@pytest.mark.parametrize("name", SECRETS.split())
def test_a_secret_name_is_hidden(name):
    assert VariableRules().hidden_by(name, "value")


@pytest.mark.parametrize("name", ORDINARY.split())
def test_an_ordinary_name_stays(name):
    assert not VariableRules().hidden_by(name, "value")


def test_a_connection_string_is_hidden_only_with_a_password():
    assert VariableRules().hidden_by("DB", "Server=db;User=app;Password=hunter2")
    assert not VariableRules().hidden_by("DB", "Server=db;User=app")
    assert VariableRules().hidden_by("JAVA_TOOL_OPTIONS", "-Xmx1g -Dhttps.proxyPassword=hunter2")
    assert not VariableRules().hidden_by("JAVA_TOOL_OPTIONS", "-Xmx1g -Dhttps.proxyHost=proxy")
