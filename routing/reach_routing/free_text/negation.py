"""Requests that say not to do something. To an encoder, "do not close my account" is much like "close my account".

The patterns find a prohibition or a refusal, and leave a complaint ("it has not come", "I can't log in") alone.
"""

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain

#: The start of a clause. `_plain` has turned every mark that ends one into a full stop.
_START = r"(?:^|(?<=\. ))"
_WORDS = r"(?:[\w']+ ){0,6}?"
_ADVERBS = r"(?:(?:really|still|just|also|actually|even|ever|simply|definitely|usually|always|often|currently) ){0,2}"
#: After "do not", these make a remark, a reminder or a question.
_NO_ORDER = (
    "know|have(?! to)|see|remember|recall|understand|recogni[sz]e|think|like|believe|feel|care|mind|get it|work|match"
    "|fit|seem|appear|arrive|exist|show up|add up|forget|let me forget|hesitate|worry(?! about)|you(?! dare)|i|we|they"
)
_PAST = r"(?:\w+[^e\W]ed|got|gotten|came|had|was|been|saw|seen|heard|made|went|sent|paid|left|took|\w+[^s\W]s)"

#: These look like orders and are not. They are taken out first.
_STATEMENTS = re.compile(
    rf"\b(?:i|we|they|which|who|why|{_START}(?:my|our|the|these|those|your|both|all) (?:\w+ ){{0,2}}\w+s) {_ADVERBS}"
    rf"(?:do not|never)\b(?! {_ADVERBS}(?:want|need|wish|require|intend|plan|ask|request|have to|think (?:i|we|you) ))"
)

#: What is not to be done follows these.
_BEFORE = {
    "English": [
        rf"\b(?:do|must|should|need|shall) not\b(?! {_ADVERBS}(?:{_NO_ORDER})\b)",
        rf"\bnever\b(?! (?:{_PAST}|forget)\b)",
        r"\b(?:did not|never|am not|are not) (?:ask|want|request|mean|trying|looking|going)(?:ed|ing)?\b",
        r"\b(?:no longer|will not(?: be)?) (?:want|need|wish|require)(?:ing)?\b",
        r"\b(?:no need|not necessary to|no reason to|under no circumstances|on no account|refrain from|hold off)\b",
        r"\b(?:not to|(?<!seem )(?<!seems )(?<!appears )to not)\b",
        r"\b(?:(?:please|let's|rather|better|(?:can|could|would|will) you) not|rather you did not)\b",
        r"\b(?:without|avoid)(?= (?!\w*thing)\w{3,}ing\b)",
        rf"{_START}no(?= (?:\w+ ){{1,2}}(?:\. )?(?:please|thanks|thank you|needed|necessary|required)\b)|\bplease no\b",
    ],
    "Chinese": [
        r"(?<!要)不要(?!紧|緊|忘)|(?<!用)不用|(?<!需)不需|(?<!想)不想|不必|不希望|不打算",
        r"不[许許]|不准(?![确確时時 ]|$)|[无無毋][需须須]|勿(?!忘)|甭|唔[好使]",
        r"(?:先|暂|暫|暂时|暫時)不(?![能会會了到])|我不(?=[^能会會记記知小行 ]{1,4}了)",
        r"(?<![特区區级級类類分告识識性个個差辨派离離送道鉴鑑])[别別](?![的人处處墅名致扭忘のにで ]|$)",
    ],
    "Spanish": [
        r"\bno (?:quiero|queremos|deseo|necesito|hace falta|es necesario)\b",
        r"\bpor favor (?:\. )?no\b(?! (?:puedo|me ha))",
        r"\b(?:no|nunca) (?:(?:me|nos|se|l[oae]s?) ){0,2}(?=(?:\w{3,}[aei]r(?:l[oa]|me)?|(?:(?:cierr|cancel|elimin|borr"
        r"|reembols|env[ií]|mand|cobr|pagu|cambi|anul|bloque|llam|reserv|compr)e|haga|devuelva|transfiera)[sn]?)"
        r"(?: (?:mi|mis|el|la|los|las|un|una|nada)\b| \.|$))",
    ],
    "Portuguese": [
        r"\bn[aã]o (?:quero|queremos|desejo|precis[ao]|é necessário)\b",
        r"\b(?:n[aã]o|nunca) (?:me |o |a )?(?=(?:\w{3,}[aei]r|(?:(?:fech|cancel|encerr|apagu|delet|reembols|envi|cobr"
        r"|pagu|mud|alter|estorn)e|faça|exclua|devolva)[sm]?)\b)",
    ],
    "French": [
        r"\bne (?:pas|jamais|plus)\b|\bpas (?:besoin|la peine)\b|\binutile de\b",
        r"\bne (?:veux|voulons|souhaite|souhaitons|désire|faut) (?:pas|plus)\b",
        rf"(?:{_START}|\b(?:pla[iî]t|svp|stp|surtout|mais|et) )(?:ne |n')(?:(?:me|le|la|les) |[ml]')?"
        r"(?!oubli|hésit|fonctionn|march|arriv)(?=\w+(?:ez|e|ds|ais) (?:surtout )?(?:pas|jamais|plus|rien)\b)",
    ],
    "Italian": [
        r"\bnon (?:voglio|vogliamo|desidero|serve|occorre|c'è bisogno|ho bisogno)\b",
        r"\bnon (?!dimentic|avete|appare|compare)(?=\w{2,}(?:[aei]r(?:e|l[oaie]|mi)|[aei]te(?:l[oa]|mi)?)\b)",
    ],
    "German": [
        rf"\b(?:will|wollen|möchten?|brauchen?|soll(?:en|st)?) {_WORDS}(?:nicht|kein\w*)\b|\bauf keinen fall\b",
        rf"\bbitte (?:(?!kann|habe|ist)\w+ ){{0,4}}(?:nicht|kein\w*)\b|{_START}\w+en sie {_WORDS}(?:nicht|kein\w*)\b",
        rf"{_START}(?:schliess|lösch|stornier|kündig|erstatt|send|schick|änder|sperr|buch|zahl)e? "
        rf"{_WORDS}(?:nicht|kein\w*)\b",
        rf"{_START}(?:(?:mein|d[aei])\w* )?(?:\w+ )?(?<!kann )nicht (?=(?!erhalten|\w*kommen|ge)\w+e[rl]?n(?: \.|$))",
    ],
    "Dutch": [
        rf"(?:\b(?:ik wil|hoeft?|gelieve)|{_START}(?:sluit|annuleer|verwijder|stuur|betaal)) {_WORDS}(?:niet|geen)\b"
    ],
    "Russian": [
        r"\bне (?:надо|нужн\w+|нужен|хочу|стоит|треба|потрібно)\b|\bне (?!забу)(?=\w+(?:[йь]те|[ая]й|[ая]ть)\b)"
    ],
    "Polish": [r"\bnie (?:chcę|trzeba|potrzebuję)\b|\bnie (?=\w+(?:[au]j(?:cie)?|ać)\b)"],
    "Arabic": [r"\bلا (?:أريد|اريد|داعي|حاجة)|\bلا (?=ت(?!عمل|وجد|ظهر|نس|صل))|(?:الرجاء|يرجى|أرجو) عدم"],
    "Indonesian": [r"\bjangan\b(?! lupa)|\b(?:tidak|tak|nggak|gak) (?:perlu|usah|ingin)\b"],
    "Vietnamese": [r"\bđừng\b(?! quên)|\bkhông (?:cần|muốn)\b"],
    "Thai": [r"อย่า(?!ง|ลืม)|ไม่ต้อง"],
}
#: In these languages it comes first.
_AFTER = {
    "Japanese": [
        r"(?<!忘れ)ないで(?!す|し)|なくて(?:も)?(?:いい|良い|結構)|たく(?:ない|ありません)|(?:要|い)(?:らない|りません)|不要で"
    ],
    "Korean": [r"(?<!잊)지 ?(?:마|말)|필요 ?없|싶지 ?않|원하지 ?않"],
    "Hindi": [r"(?<= )मत(?= |$)|नहीं (?:चाहिए|चाहत)"],
    "Turkish": [r"(?<=\w\w)(?<!unut)m(?:ayın|eyin)(?:ız|iz)?\b|\bistemiyorum\b|\bgerek yok\b"],
}
_MARKER_BEFORE, _MARKER_AFTER = (
    re.compile("|".join(pattern for patterns in table.values() for pattern in patterns)) for table in (_BEFORE, _AFTER)
)
#: The rest of the clause, from the first word that says what is meant.
_CLAUSE = re.compile(
    r"(?:\s|\b(?:want|need|wish|have|to|be|for|you|ever|please|a|an|the|my|this|any|more)\b|[要再给給帮幫我把])*([^.]{0,80})"
)
#: A word, or two characters where there are no spaces.
_FIRST_WORD = re.compile(r"[\u3400-\u9fff]{1,2}|\w*")
_OF_ONESELF = re.compile(r"\bi\b|我不|不想", re.IGNORECASE)
_STEM = 4


def prohibited(text: str) -> list[str]:
    """Each thing that the text says not to do: "close my account", for "hello, do not close my account"."""
    text = _STATEMENTS.sub("_", _plain(text))
    following = (_CLAUSE.match(text, found.end()) for found in _MARKER_BEFORE.finditer(text))
    leading = (text[max(found.start() - 4, 0) : found.start()] for found in _MARKER_AFTER.finditer(text))
    return [clause.strip() for clause in (*(found[1] for found in following if found), *leading)]


def says_not_to(text: str, name: str, examples: Iterable[str]) -> bool:
    """Whether the text prohibits anything, apart from what this capability exists to prevent ("do not disturb")."""
    if not (clauses := prohibited(text)):
        return False
    by_example = {each: prohibited(each) for each in examples}
    prevented = [*prohibited(name), *chain.from_iterable(by_example.values())]
    # Examples that are mostly orders not to do something cannot list every way to say it.
    orders = [each for each, found in by_example.items() if found and not _OF_ONESELF.search(each)]
    asked_for = _plain(" ".join(each for each, found in by_example.items() if not found))
    done = [word[:_STEM] for word in _plain(name).split() if not any(word[:_STEM] in each for each in prevented)]

    def is_its_purpose(clause: str) -> bool:
        # "I don't want my account" may be an example of closing it; "I don't want my account deleted" is not.
        passive = [word for word in clause.split() if word.endswith("ed") and word not in " ".join(prevented)]
        if passive or prohibited(clause) or any(word[:_STEM] in done for word in clause.split()):
            return False
        first = _first_word(clause)
        return first in map(_first_word, prevented) or (2 * len(orders) > len(by_example) and first not in asked_for)

    return not all(map(is_its_purpose, clauses))


def _first_word(clause: str) -> str:
    return str(_FIRST_WORD.findall(clause)[0])


def _plain(text: str) -> str:
    text = re.sub("[’‘`´ʼ]", "'", text)
    text = unicodedata.normalize("NFKC", text).casefold().replace("won't", "will not").replace("i'm", "i am")
    text = re.sub(r"\b(do|did|must|should|need|are)n'?t\b", r"\1 not", text).replace("nevermind", "never mind")
    text = re.sub(r"[*_\"“”«»]", " ", text)
    return " ".join(re.sub(r"[.,;:!?¡¿。、()\n–—]+|\s-\s", " . ", text).split())
