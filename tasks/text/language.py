"""Tokenise with spaCy's rules for a language, asking spaCy about each distinct word only once."""

import multiprocessing
import re
import string
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from dsre_model.errors import DsreError

WORD, PUNCTUATION, SENTENCE_END = range(3)

_LONG_RUN = re.compile(r".{100}").match
_PUNCTUATION_RUN = "[\"'(),.:;!?“”‘’]{0,4}"
_PUNCTUATED_WORD = re.compile(f"({_PUNCTUATION_RUN})([A-Za-z]{{3,50}})((?:['’]s)?{_PUNCTUATION_RUN})").fullmatch
_ONLY_CASE = str.maketrans(string.ascii_letters, "q" * 26 + "Q" * 26)
_WORDS_KEPT = 300_000


class Tokeniser(dict[str, tuple[str, ...]]):
    """This maps a space-delimited word to its tokens. With few exceptions, spaCy's rules look no further than that."""

    def __init__(self, language: str) -> None:
        self.language, self.spacy = language, spacy_tokenizer(language)
        from spacy.lang.lex_attrs import is_punct
        from spacy.pipeline import Sentencizer

        self.rules = getattr(self.spacy, "rules", None)
        spaced = [r"\s+".join(map(re.escape, rule.split())) for rule in self.rules or () if len(rule.split()) > 1]
        self.spaced_rules = re.compile("|".join(spaced)) if spaced else None  # as the Spanish "EE. UU."
        self.sentence_ends, self.is_punct = frozenset(Sentencizer.default_punct_chars), is_punct
        self.letters_in_rules = set(re.findall("[A-Za-z]+", " ".join(self.rules or ())))

    def __missing__(self, word: str) -> tuple[str, ...]:
        if len(self) >= _WORDS_KEPT:  # spaCy's vocabulary only ever grows, so it goes too
            self.clear()
            self.spacy = spacy_tokenizer(self.language)
        self[word] = tokens = self._tokens_from_shape(word) or tuple([token.text for token in self.spacy(word)])
        return tokens

    def _tokens_from_shape(self, word: str) -> tuple[str, ...]:
        """Tokenise an English word by a cached word of the same shape, or return () if that is not safe.

        Apart from their exceptions, the English rules see only the case of a word's first letter and last two. Without
        this short cut, find_mentions takes 1.4 times as long on a file of wikifb.
        """
        if self.language != "en" or not (match := _PUNCTUATED_WORD(word)):
            return ()
        before, letters, after = match.groups()
        shape = (letters[0] + letters[-2:]).translate(_ONLY_CASE)
        if letters == shape or letters in self.letters_in_rules:
            return ()
        return tuple([token.replace(shape, letters) for token in self[before + shape + after]])

    def splits_by_word(self, text: str) -> bool:
        """Tell whether the text's tokens are those of its words, each taken alone."""
        return self.rules is not None and not (self.spaced_rules and self.spaced_rules.search(text))

    def word_by_word(self, text: str) -> list[str]:
        """Tokenise each word alone, ignoring the few rules that span a space."""
        return list(chain.from_iterable(map(self.__getitem__, text.split())))

    def tokens(self, text: str) -> list[str]:
        """Return the tokens that spaCy gives for the text, without white space."""
        if self.splits_by_word(text):
            return self.word_by_word(text)
        return [token.text for token in self.spacy(" ".join(text.split())) if not token.text.isspace()]

    def kind(self, token: str) -> int:
        """Return what the token is to spaCy's sentencizer: WORD, PUNCTUATION or SENTENCE_END."""
        if token.isalnum():
            return WORD
        return SENTENCE_END if token in self.sentence_ends else PUNCTUATION if self.is_punct(token) else WORD


def spacy_tokenizer(language: str) -> Any:
    """Return spaCy's tokenizer for a language, set up for speed."""
    with _torch_hidden():
        import spacy
    try:
        nlp = spacy.blank(language)
    except ImportError as error:
        raise DsreError(
            f"spaCy cannot tokenise the language {language!r}: {str(error).splitlines()[0]}\n"
            'Install what that names, or set `language` under [data] to one of spaCy\'s codes, such as "en" or "zh".'
        ) from error
    tokenizer: Any = nlp.tokenizer
    if isinstance(tokenizer, spacy.tokenizer.Tokenizer):
        tokenizer.vocab.lex_attr_getters = {}  # a new word's shape, norm and flags cost more than tokenising it
        # The rules take quadratic time over a run of punctuation with no space, so a long run stays one token.
        own = tokenizer.token_match
        tokenizer.token_match = (lambda text: _LONG_RUN(text) or own(text)) if own else _LONG_RUN
        tokenizer.max_cache_size = 10**6  # the default fills up at once
    return tokenizer


class _NoTorch:
    """This import hook makes torch look absent to the thread that created it."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch" and threading.get_ident() == self.thread:
            raise ModuleNotFoundError(name)


@contextmanager
def _torch_hidden() -> Iterator[None]:
    """Keep spaCy from importing torch, which triples the time of its import and is not needed to tokenise.

    This applies only in the command and in workers, since a user's own program may go on to load a spaCy model that
    needs torch.
    """
    if Path(sys.argv[0]).stem != "dsre" and not multiprocessing.parent_process():
        yield
        return
    finder: Any = _NoTorch()
    sys.meta_path = [finder, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]
