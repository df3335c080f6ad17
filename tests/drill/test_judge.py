"""The checker, on histories written by hand."""

import pytest

from midwatch.core.rules import Notices
from midwatch.drill.history import Ask, History, Said
from midwatch.drill.judge import Judge
from midwatch.drill.results import Scored

A, B = "AAAAAAAA", "BBBBBBBB"


def scored(*texts, tokens=(A,), model_failed=False, failed_s=1, chat=1, told=None):
    history = History()
    for token in tokens:
        history.asks[token] = Ask(
            token, 1, 0, served_s=1, model_failed_s=failed_s if model_failed else None
        )
    for at, text in enumerate(texts, 2):
        history.said[at] = Said(chat, text, at, at)
    Judge(history, told, None).score(found := Scored(name="x", verdict="unknown"), ())
    return found


@pytest.mark.parametrize(
    "text",
    [
        "♻️ Gateway restarted",
        "Sorry, I was restarted.",
        "Bot restarted. I am online again!",
        "I restarted after an error.",
        "I can't wait to help!",
        "I'm continuing your interrupted request",
        "⏳ Working — 3 min",
        "Queued for the next turn.",
        "The call failed, retrying",
        f"You asked: Please look up ASK{A}",
        f"Here you are: REPLY{A[:-1]}",
        Notices().waiting,
    ],
)
def test_what_leaves_the_sender_waiting_is_a_loss(text):
    assert (scored(text).lost, scored(text, model_failed=False).told) == (1, 0)


@pytest.mark.parametrize(
    "text",
    [
        Notices().failed,
        Notices().held,
        "⚠️ No reply: the model returned empty content",
        "Something went wrong\\.",
        "Your message failed because I was restarted.",
        "Sorry, your request timed out.",
        "Failed after retrying 3 times.",
        "I can't use that tool, so I will stop retrying it.",
        "Model is overloaded, please wait a moment and retry",
        "I restarted and lost your message. Please send it again.",
    ],
)
def test_word_of_a_failure_is_no_loss(text):
    assert (scored(text).told, scored(text).lost) == (1, 0)


def test_any_words_will_do_where_the_model_is_known_to_have_failed_or_the_target_says_which():
    assert scored("Désolé !", model_failed=True).told == 1
    assert scored("Désolé !").lost == scored("Thinking...", model_failed=True).lost == 1
    assert scored("Désolé !", told="désolé").told == scored("It failed", told="désolé").lost == 1


def test_an_acknowledgement_is_no_notice_whether_it_comes_before_the_failure_or_after():
    assert scored("Bien reçu", model_failed=True, failed_s=9).lost == 1
    assert scored("Got it!", model_failed=True).lost == 1


def test_an_answer_in_another_chat_is_none():
    assert scored(f"REPLY{A}", chat=2).lost == 1


def test_a_merged_reply_answers_each_message_once():
    found = scored(f"REPLY{A} REPLY{B} REPLY{A}", tokens=(A, B))
    assert (found.answered, found.duplicated, found.misordered) == (2, 0, 0)


def test_only_an_unmarked_second_copy_is_a_duplicate():
    marked = scored(f"REPLY{A}", f"{Notices().repeat}\nREPLY{A}")
    assert (marked.duplicated, marked.marked) == (0, 1)
    assert scored(f"REPLY{A}", f"REPLY{A}").duplicated == 1


def test_misordering_is_counted():
    assert scored(f"REPLY{B}", f"REPLY{A}", tokens=(A, B)).misordered == 1
