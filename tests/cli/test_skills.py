"""The plugin's skills, on the real Claude Code."""

import re

from tests.support.claude import CHECKOUT, PROMPTING, Claude, claude_binary


class Typing(Claude):
    def follow(self, typed):
        """Type a skill's name, and return the command that its text tells the model to run."""
        self.end_turn()
        self.take(self._turns)
        self._say(typed)
        self.bash("true")  # by its result, the model has been sent the skill
        return re.findall(r"Run `(pinfold [^`]+)` with the Bash tool", self.context)[-1]


def test_each_skill_names_a_command_that_is_answered_without_a_prompt(enabled):
    enabled.write("~/.ssh/id_rsa")
    enabled.sandbox(network={"allowedDomains": ["api.example.test"]})
    with Typing(enabled.project, enabled.env, PROMPTING) as claude:
        status = claude.bash(claude.follow("/pinfold:status"))
        assert not status.failed and "api.example.test" in status.text, status.text

        doctor = claude.bash(claude.follow("/pinfold:doctor"))
        assert "All three gates passed" in doctor.text, doctor.text

        template = claude.follow("/pinfold:why read ~/.ssh/id_rsa")
        assert "The question: read ~/.ssh/id_rsa" in claude.context
        why = claude.bash(template.replace("KIND", "read").replace("TARGET", "~/.ssh/id_rsa"))
        assert "refused to read ~/.ssh/id_rsa" in why.text and "SSH keys" in why.text, why.text


def test_the_plugin_and_its_marketplace_validate(world):
    world.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    for target in (CHECKOUT, CHECKOUT / ".claude-plugin/plugin.json"):
        done = world.call([claude_binary(), "plugin", "validate", target])
        assert done.returncode == 0 and "Validation passed" in done.stdout, done.stdout
