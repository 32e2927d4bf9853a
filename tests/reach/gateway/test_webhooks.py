import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from reach import submit_task
from reach.testing import Answer, eventually
from reach_tasks.fleet import tokens
from reach_tasks.ledger import keys, open_ledger


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("a", "x.y", lambda call: Answer(status=400) if call["params"].get("refuse") else call["params"])
    bare.start()
    return bare


def delivery(stack, task_id):
    """The chore that delivers a task's callback, once it has ended."""
    chore = f"chore-{keys.owned('reach.webhook', f'callback:{task_id}:0')}"
    eventually(lambda: not open_ledger().tasks.open(task_id).state.follow_up)
    return stack.wait(chore)


def test_a_private_address_is_never_called_unless_it_is_listed(stack):
    receiver, processes = stack.fake("private"), [stack.gateway(), stack.control()]
    for host in ("127.0.0.1", "localhost"):
        url = receiver.url.replace("127.0.0.1", host)
        task_id = submit_task.delay("x.y", {}, callback_url=url).id
        assert "REACH_CALLBACK_ALLOW" in delivery(stack, stack.wait(task_id)["task_id"])["error"]["message"]
    assert "REACH_CALLBACK_ALLOW" in stack.admin.run("x.y", callback_url=receiver.url)["error"]["message"]
    assert receiver.calls == []
    for process in processes:
        stack.kill(process)


class TestWithLoopbackListed:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def listed(stack):
        stack.configure(callback_allow="127.0.0.0/8")
        stack.gateway(), stack.control()

    def test_no_answer_but_410_ends_a_delivery(self, stack):
        receiver = stack.fake("confused", Answer(hang_up=True), Answer(status=422), Answer())
        task = submit_task.delay("x.y", {}, callback_url=receiver.url).get(timeout=30)
        assert (delivery(stack, task["task_id"])["status"], len(receiver.calls)) == ("SUCCEEDED", 3)

    def test_a_task_is_kept_until_its_delivery_ends(self, stack):
        receiver = stack.fake("later", Answer(status=429, headers={"Retry-After": "3"}), Answer())
        stack.configure(keep_succeeded_s=1)
        task_id = submit_task.delay("x.y", {}, callback_url=receiver.url).id
        stack.configure(keep_succeeded_s=86_400)
        eventually(lambda: len(receiver.calls) == 2)
        assert receiver.calls[1].at - receiver.calls[0].at >= 3
        eventually(lambda: not open_ledger().server.client().exists(keys.TASK + task_id))

    def test_the_final_document_is_signed_with_its_callers_secret_and_retried(self, stack):
        receiver, ann = stack.fake("flaky", Answer(status=404), Answer()), stack.holder("ann")
        task = ann.run("x.y", {"city": "北京"}, callback_url=receiver.url)
        assert delivery(stack, task["task_id"])["status"] == "SUCCEEDED"
        first, second = receiver.calls
        assert first.headers["webhook-id"] == second.headers["webhook-id"]
        assert Webhook(ann.webhook_secret).verify(second.text, second.headers) == task
        for other in (stack.holder("bo").webhook_secret, tokens.webhook_secret(open_ledger())):
            with pytest.raises(WebhookVerificationError):
                Webhook(other).verify(second.text, second.headers)

    def test_a_direct_producers_failure_is_signed_with_the_shared_secret(self, stack, cli):
        receiver = stack.fake("direct")
        submit_task.delay("x.y", {"refuse": True}, callback_url=receiver.url)
        [call] = eventually(lambda: receiver.calls)
        assert Webhook(cli("webhook-secret").stdout.strip()).verify(call.text, call.headers)["status"] == "FAILED"

    def test_a_redirect_is_not_followed_and_410_ends_the_retries(self, stack):
        elsewhere = stack.fake("elsewhere")
        receiver = stack.fake("moved", Answer(status=307, headers={"Location": elsewhere.url}), Answer(status=410))
        task = stack.admin.run("x.y", callback_url=receiver.url)
        assert delivery(stack, task["task_id"])["status"] == "FAILED"
        assert (len(receiver.calls), elsewhere.calls) == (2, [])
