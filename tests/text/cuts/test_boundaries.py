"""The sentences here were written by a model. A bar stands where one ends."""

import random

import pytest

from vllm_voxtalker.text.cuts import boundaries
from vllm_voxtalker.text.cuts.boundaries import Break, find_gaps, find_pauses
from vllm_voxtalker.text.cuts.weighing import weigh_stretch

CASES = """
I was not sure . . . maybe so.| We left.
He began to say . . . I forget what.| It was late.
The rest of the page is torn . . . .| Nobody has found it.
Well... I suppose it could work.| Try it.
А зачем тебе это нужно? — спросил он тихо.| Она не ответила.
— Ты уже уходишь?| — Да, мне пора.
—¿Vienes con nosotros mañana? —preguntó ella.| Nadie contestó.
— Où est la clé du grenier ? demanda-t-il.| Elle haussa les épaules.
Dokąd idziesz o tej porze? – zapytał ojciec.| Milczała.
— Is that the last train? he asked.| It was.
Everyone at Wham! wanted a longer tour.| They got one.
我们明天一起去看《加油吧！少年》好吗？|好的。
他最近在读《你好，世界！》这本书。|很有意思。
彼女は「本当ですか？」って聞いた。|私はうなずいた。
그는 "정말 갈 거야?" 하고 물었다.| 나는 웃었다.
The poster (Act now! Seats are few) hung by the door.| Nobody read it.
"We sail at dawn. Bring a coat," said the mate.| I did.
„Es regnet schon. Nimm den Schirm“, sagte sie.| Er ging.
Firma bola založená už 7. apríla 2020 v meste.| Dnes má sto ľudí.
Am 9. November fiel die Mauer.| Alle feierten.
Sie wohnt im 4. Stock und ist schon 80.| Das sieht man nicht.
Narodil se 7. 4. 1990 v Brně.| Pak odešel.
Rođen je 1975. godine u Splitu.| Tamo i živi.
Osmanlı tahtına bu yıl II. Mehmet çıktı.| Çok gençti.
The crown passed to Henry VIII.| He was seventeen.
My sister has just turned 25.| Tom is older.
Այսօր եղանակը շատ լավն է:| Մենք գնում ենք այգի:| Դու գալի՞ս ես:
Նա ասաց. վաղը կգամ:| Ես սպասեցի:
The town fell in the spring.[1]| The king fled north.[2][3]| It was over.
The parts are made in the U.K.| They ship on Fridays.
She joined the U.S. Navy at 9 a.m. on Monday.| It rained.
We met Dr. He and J. I. Packer at the inn.| Both were tired.
Bring pens, paper, etc.| The rest is provided.
He said no.| Peter wore No. 7 for approx. two years.
It is described on p. 12.| Read it twice.
Do this: 1. Heat the pan| 2. Add the oil| 3. Wait
1. Turn the dial to 2.| Then wait.
1.\u2060Open tab 2. Save it.
a) red wine| b) white wine
Цената е сто лева, вкл. доставката до дома.| Платете днес.
Das steht in Abs. 3 des Vertrags.| Lies ihn.
زار د. سمير المدرسة أمس.| كان سعيدا.
ए. पी. जे. कलाम वैज्ञानिक थे।| वे शिक्षक भी थे।
Rumah kami ada di Jl. Merdeka yang ramai.| Datanglah.
hola, como estas hoy?| yo estoy bien.| gracias.
Call it {a. B, c! D} for now.| Fine.
""".strip().splitlines()

TOKENS = [
    *("the ", "Two", "It", " la ", "der ", "он", "Он", "է", "하고", "一二", "と", "วันนี้ ", "I", "a"),
    *("U.S", "Dr", "XII", "1", "2", "1. ", "2. ", "2) ", "• ", "[1]", "{", "}", "AH0", "《", "》"),
    *(". ", ". ", ".", ",", "? ", "! ", ":", "。", "…", "— ", "-", '"', "”", "“", " »", "«"),
    *("(", ")", " ", " ", "\n\n", "\u2060"),
]


def mark_ends(text):
    for at, kind in reversed(find_pauses(text).items()):
        if kind >= Break.SENTENCE:
            text = f"{text[:at]}|{text[at:]}"
    return text


def assert_pauses_are_final(text):
    """Those of each prefix are the first of the whole text's."""
    final = list(find_pauses(text).items())
    for length in range(len(text)):
        if text[length - 1 : length + 1] == "\n\n":
            continue
        early = list(find_pauses(text[:length]).items())
        assert early == final[: len(early)], (text, length)


@pytest.mark.parametrize("case", CASES)
def test_sentence_ends(case):
    text = case.replace("|", "")
    assert mark_ends(text) == case
    assert_pauses_are_final(text)


def test_more_text_changes_no_pause():
    choose = random.Random(0)
    for _ in range(300):
        text = "".join(choose.choices(TOKENS, k=14))
        paragraphs = (" ".join(each.split()) for each in text.split("\n\n"))
        assert_pauses_are_final("\n\n".join(filter(None, paragraphs)))


@pytest.mark.parametrize(
    "sentence",
    [
        "How can I help you?",
        "That is good news, Anna!",
        "It costs 25.",
        "Hoy hace un día precioso.",
    ],
)
def test_plain_sentence_does_not_wait_for_the_next(sentence):
    assert find_pauses(f"{sentence} ")[len(sentence)] == Break.SENTENCE


def test_stop_in_a_quotation_is_a_better_cut_than_a_comma():
    kinds = list(find_pauses('"Well, we sail at dawn. Bring a coat').values())
    assert kinds == [Break.CLAUSE, Break.INNER_STOP]


@pytest.mark.parametrize("opening", ['"', "(", "{", "《"])
def test_mark_that_never_closes_holds_back_little(opening):
    text = opening + "This is one more sentence. " * 12
    assert sum(kind == Break.SENTENCE for kind in find_pauses(text).values()) >= 5


@pytest.mark.parametrize("word", ["{EH1 N JH AH0 N EH1 K S}", "{yi4}", "1.\u2060O"])
def test_no_gap_inside(word):
    assert [at for at in find_gaps(f"a {word} b") if 2 < at < 2 + len(word)] == []


def test_syllables_in_braces_are_one_word():
    assert find_gaps("{yi4}{ting1}") == {5: Break.INSIDE_WORD}


@pytest.mark.parametrize(
    ("phonemes", "words"),
    [("{EH1 N JH AH0 N EH1 K S}", "engine x"), ("我{yi4}{ting1}就懂", "我一听就懂")],
)
def test_braces_weigh_as_what_they_say(phonemes, words):
    assert weigh_stretch(phonemes, 0, 999).spoken[-1] == weigh_stretch(words, 0, 999).spoken[-1]


@pytest.mark.parametrize("unit", ["{}", "{A ", "{ ", "{A0", "{zhuang4}", "0 "])
def test_braces_are_not_weightless(unit):
    assert len(weigh_stretch("{" + unit * 2000, 0, 100).text) < 320


def test_each_stop_is_judged_from_a_bounded_context(monkeypatch):
    seen = []
    monkeypatch.setattr(boundaries, "lean_to_english", lambda text: seen.append(len(text)) or 0)
    find_pauses("Go on. " * 500)
    assert len(seen) <= 500
    assert max(seen) == 200
