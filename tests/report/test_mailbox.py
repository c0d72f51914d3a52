"""Messages wait by topic, once each, and no flood of them is lost in silence."""

from sandbox_core.report.mailbox import Mailbox, Topic


def test_a_message_is_taken_once_and_only_from_its_topic():
    mailbox = Mailbox()
    assert [mailbox.post(Topic.USER, text) for text in "aba"] == [True, True, False]
    assert mailbox.take(Topic.MODEL) == ()
    assert mailbox.take(Topic.USER) == ("a", "b")
    assert mailbox.take(Topic.USER) == ()
    assert mailbox.post(Topic.USER, "a")


def test_a_flood_keeps_its_beginning_and_says_that_there_is_more():
    mailbox = Mailbox()
    kept = [str(n) for n in range(1000) if mailbox.post(Topic.RESULT, str(n))]
    *first, last = mailbox.take(Topic.RESULT)
    assert first == kept == [str(n) for n in range(20)]
    assert "there is more of this" in last


def test_the_hooks_sandbox_shares_all_but_its_results():
    commands = Mailbox()
    hooks = Mailbox(commands)
    commands.post(Topic.RESULT, "of a command")
    hooks.post(Topic.RESULT, "of a hook")
    hooks.post(Topic.REFUSAL, "refused")
    assert hooks.take(Topic.RESULT) == ("of a hook",)
    assert commands.take(Topic.RESULT) == ("of a command",)
    assert commands.take(Topic.REFUSAL) == ("refused",)
