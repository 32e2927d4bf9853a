"""Requests that say not to do something. The sentences and their labels are model-labelled."""

import pytest

from reach import submit_task
from reach_routing.free_text.negation import prohibited, says_not_to

PROHIBITIONS = """do not close my account|Don’t close my account|DONT CLOSE IT|please do *not* close it|never close it
hi i changed my mind don't close my account|whatever you do, don't ever refund this|no need to refund me
I don't want a refund|I really do not want my account closed|I no longer need the refund|I never asked for a refund
I asked you not to close it|make sure you don't close it|you mustn't close it|can you not close my account
I'd rather not close it|no refund please|change my plan without closing my account|never mind the refund
I'm not trying to close my account|don't worry about the refund|never process a refund
I request that you do not close it
不要退款|请别关闭我的账户|不用退款了|我不想注销账户|无需退款|請勿取消訂單|先不退款|我不退款了
no cierres mi cuenta|No quiero un reembolso|não feche minha conta|ne fermez pas mon compte|merci de ne pas annuler
n'annule pas ma commande|non chiudere il mio conto|Schließen Sie mein Konto nicht|bitte nicht stornieren
Konto nicht löschen|ich möchte keine Erstattung|sluit mijn account niet|не закрывайте мой счёт|nie zamykaj konta
لا تغلق حسابي|jangan tutup akun saya|đừng đóng tài khoản|อย่าปิดบัญชี|アカウントを閉じないでください|환불하지 마세요
मेरा खाता बंद मत करो|hesabımı kapatmayın"""
OTHERS = """close my account|my parcel has not come|I can't log in|it doesn't work|my parcel never arrived|never got it
I never received my order|I don't know my password|I do not recognise this charge|the lights don't turn on
don't forget to pay the rent|why don't you close my account|close it, if you don't mind|no internet since Monday
I shouldn't have been charged|my card seems to not work|a pizza without onions|I didn't get my refund|no, close it
我的包裹还没到|我登录不了|要不要带伞|别忘了提醒我|有什么区别|换个别的|时间不准|我不记得密码了
mi paquete no ha llegado|no puedo entrar|no funciona mi tarjeta|não consigo entrar|mon colis n'est pas arrivé
je ne peux pas me connecter|non riesco ad accedere|mein Paket ist nicht angekommen|ich kann mich nicht anmelden
Paket nicht erhalten|посылка не пришла|не могу войти|荷物が届かないです|로그인이 안 돼요|لا أستطيع الدخول"""
CLOSE = "account close", ["close my account", "I don't want my account any more"]
REFUND = "refund send", ["refund me, don't send a replacement", "I want my money back"]
QUIET = "phone mute", ["do not disturb", "don't ring tonight", "silence my phone"]


def each(sentences):
    return sentences.replace("\n", "|").split("|")


def test_a_prohibition_is_found():
    assert [text for text in each(PROHIBITIONS) if not prohibited(text)] == []


def test_a_complaint_a_question_or_a_reminder_is_none():
    assert [text for text in each(OTHERS) if prohibited(text)] == []


@pytest.mark.parametrize(
    ("text", "capability", "held_back"),
    [
        ("turn on do not disturb", QUIET, False),
        ("don't bother me for an hour", QUIET, False),
        ("do not disturb", ("do not disturb", []), False),
        ("don't silence anything", QUIET, True),
        ("don't turn on do not disturb", QUIET, True),
        ("I don't want this account", CLOSE, False),
        ("I don't want my account closed", CLOSE, True),
        ("I don't want my account deleted", CLOSE, True),
        ("do not delete my account", CLOSE, True),
        ("don't send a refund", REFUND, True),
    ],
)
def test_negative_examples_allow_only_their_own_kind(text, capability, held_back):
    assert says_not_to(text, *capability) is held_back


def test_not_even_the_default_agent_gets_a_prohibition(stack):
    for name, examples in (CLOSE, QUIET, ("parcel track", ["where is my parcel", "my parcel is late"])):
        stack.agent(name.split()[0], {"name": name.replace(" ", "."), "examples": examples})
    stack.agent("desk", "desk.help")
    stack.start(routing={"default_agent": "desk"})
    stack.control()
    asked = ["do not close my account", "不要退款", "do not disturb", "my parcel has not come", "close my account"]
    tasks = [stack.wait(submit_task.delay(request=text).id, seconds=120) for text in asked]
    assert [task["error"]["code"] for task in tasks[:2]] == ["needs_clarification"] * 2
    assert "says not to" in tasks[0]["error"]["message"]
    assert [task["agent_id"] for task in tasks[2:]] == ["phone", "parcel", "account"]
