"""Reading a text, whole or as it is written, into pieces and pauses.

The text passes through `cleaning`, `markup`, `prose`, `edits` and `sections`. Each holds back
only what more text could change, so the words, pauses and voices don't depend on the fragments.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from io import SEEK_END, StringIO

from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.text.cleaning import Cleaner, check_has_speech, clean_text
from vllm_voxtalker.text.cuts.boundaries import Break
from vllm_voxtalker.text.edits import Rewriter
from vllm_voxtalker.text.markup.directions import MAX_TOTAL_PAUSE_SECONDS
from vllm_voxtalker.text.markup.escaping import prose_as_markdown
from vllm_voxtalker.text.markup.scanning import Markup, NoMarkup
from vllm_voxtalker.text.omissions import Omission
from vllm_voxtalker.text.pronunciation import normalising
from vllm_voxtalker.text.pronunciation.lexicon import Lexicon
from vllm_voxtalker.text.prose import CUT, Joint, Prose
from vllm_voxtalker.text.script import Pause, Piece
from vllm_voxtalker.text.sections import Sections, WordLimit
from vllm_voxtalker.text.splitting import Granularity, ends_sentence
from vllm_voxtalker.text.tracing import Traced

__all__ = ["Granularity", "Haste", "Reader", "ReadingOptions", "WordLimit"]

_STEP_CHARACTERS = 128
# Normalising is slow, so it is done as pieces are taken, this far ahead of them.
_NORMALISED_AHEAD = 64


@dataclass(frozen=True)
class ReadingOptions:
    markup: bool = True
    lexicon: Lexicon | None = None
    normalize: bool = False
    max_total_pause_seconds: float = MAX_TOTAL_PAUSE_SECONDS
    keep_source: bool = False  # for `Reader.source`
    # As in a .txt: directions and emphasis work, but nothing is code. Feed it in whole lines.
    prose: bool = False
    has_chapters: bool = False  # so no text joins the heading after it


class Haste(Enum):
    """What is taken of live text that would otherwise wait for more."""

    SENTENCES = auto()
    WORDS = auto()
    ALL = auto()


class _Mark(Enum):
    CUT = auto()
    SPACE = auto()


class Reader:
    """Reads one text: `feed` it, `flush` at its end, `step` until that is done, and `take`.

    No call does more than a little work, however long the text is.

    Attributes:
        is_blank: Nothing but white space has been fed.
        is_at_cut: The steps have come to a `cut`. Clear it once all before that is taken.
    """

    def __init__(self, options: ReadingOptions, granularity: Granularity = "none") -> None:
        self.is_blank = True
        self.is_at_cut = False
        self._options, self._granularity = options, granularity
        self._source = StringIO(newline="") if options.keep_source else None
        self._fragments: deque[str | _Mark] = deque()
        self._unread = self._offset = self._read = 0
        self._is_flushed = self._is_parsed = self._is_last = self._is_cut = False
        self._cleaner, self._prose = Cleaner(), Prose()
        self._markup = (
            Markup(self._prose, options.max_total_pause_seconds, granularity != "none")
            if options.markup
            else NoMarkup(self._prose)
        )
        # Prose that waits for the rewriters. None is the end of the text.
        self._queue: deque[Traced | Joint | None] = deque()
        self._queued = 0
        self._rewriters = []
        if options.lexicon:
            self._rewriters.append(Rewriter(options.lexicon.find_edits, options.lexicon.settled))
        if options.normalize:
            self._rewriters.append(Rewriter(normalising.find_edits, normalising.settled))
        self._sections = Sections(granularity, options.has_chapters)

    @classmethod
    def of(cls, text: str, options: ReadingOptions) -> "Reader":
        """A reader that has been given a whole text, and has yet to step through it."""
        if not options.markup:
            check_has_speech(text)
        elif not text.strip() or (len(text) <= _STEP_CHARACTERS and not clean_text(text)):
            raise InvalidRequestError("input has nothing to say: it is empty.", "input")
        reader = cls(options)
        reader.feed(text)
        reader.flush()
        return reader

    @property
    def description(self) -> str | None:
        """The leading `(description)`, which is in no piece. It is final once there is a piece."""
        return ", ".join(filter(None, self._markup.descriptions)) or None

    @property
    def voices(self) -> list[str]:
        """The voices named so far, in order, each once."""
        return self._markup.voices

    @property
    def omissions(self) -> list[Omission]:
        """What the steps so far have left out, in order."""
        return self._markup.omissions

    @property
    def pending(self) -> int:
        """How many characters have been fed and not taken."""
        return self._unread + len(self._held()) + self._queued + self._sections.pending

    @property
    def unsaid(self) -> str:
        """What has been stepped through and not taken. It is short once `take` gives nothing."""
        return self._sections.unsaid + self._held()

    @property
    def is_finished(self) -> bool:
        return self._sections.is_finished

    def feed(self, fragment: str) -> None:
        if fragment:
            self.is_blank = self.is_blank and fragment.isspace()
            is_prose = self._options.prose and self._options.markup
            self._fragments.append(prose_as_markdown(fragment, True) if is_prose else fragment)
            self._unread += len(fragment)
            if self._source is not None:
                self._source.seek(0, SEEK_END)
                self._source.write(fragment)

    def source(self, start: int, end: int) -> str:
        """A span of the text as it was fed."""
        assert self._source is not None
        self._source.seek(start)
        return self._source.read(max(0, end - start))

    def flush(self) -> None:
        self._is_flushed = True
        self._markup.expect_no_more()

    def cut(self) -> None:
        """The text so far is read as if it ended here, but for its voice and its open block."""
        self._fragments.append(_Mark.CUT)
        self._unread += 1

    def separate(self) -> None:
        """A space that the writer left out. It has no place in the source."""
        self._fragments.append(_Mark.SPACE)
        self._unread += 1

    def hurry(self, haste: Haste) -> None:
        """For when `take` gives nothing. A mark that is still open stays unread."""
        if haste is Haste.ALL:
            self._markup.feed(self._cleaner.feed("", is_last=True), is_last=False)
        self._markup.hurry()
        self._collect(is_last=False)
        if haste is Haste.ALL or (haste is Haste.SENTENCES and self._is_after_sentence()):
            self._prose.join(CUT)
        else:
            self._sections.haste = Break.CHARACTER if haste is Haste.WORDS else Break.INNER_STOP
        self._collect(is_last=False)

    def step(self) -> bool:
        """Read a little of what has been fed. Returns whether there is more.

        Raises:
            InvalidRequestError: A direction has a bad value.
        """
        markup = self._markup
        if self._is_parsed or self.is_at_cut:
            return False
        if markup.is_behind:
            markup.read_on()
        elif self._unread or self._is_flushed:
            text, mark = self._next_text()
            self._is_cut = mark is _Mark.CUT
            self._is_last = self._is_flushed and not (self._unread or self._is_cut)
            clean = self._cleaner.feed(text, self._is_last or mark is not None)
            if mark is _Mark.SPACE:
                clean.extend(Traced.standing_for(" ", self._read, self._read))
            markup.feed(clean, self._is_last, self._is_cut)
        else:
            return False
        is_behind = markup.is_behind
        if not is_behind:
            self._is_parsed, self.is_at_cut, self._is_cut = self._is_last, self._is_cut, False
        if self.is_at_cut:
            self._prose.join(CUT)
        self._collect(self._is_parsed)
        is_end_unread = self._is_flushed and not self._is_parsed
        return (is_behind or self._unread > 0 or is_end_unread) and not self.is_at_cut

    def take(self, max_words: WordLimit) -> Piece | Pause | None:
        """The next part. None if it needs more text or steps, or if the reader `is_finished`."""
        if self._granularity == "none" and not (self._is_parsed or self.is_at_cut):
            return None
        while self._queue:
            if part := self._sections.take(max_words, "", keeping=_NORMALISED_AHEAD):
                return part
            self._rewrite()
        return self._sections.take(max_words, self._held())

    def read(self, max_words: WordLimit) -> Iterator[Piece | Pause]:
        """Step through what has been fed, and take all that is ready."""
        while self.step():
            pass
        while (part := self.take(max_words)) is not None:
            yield part

    def _held(self) -> str:
        return self._rewriting() + self._markup.held + self._cleaner.held.text

    def _rewriting(self) -> str:
        if not self._rewriters:  # a socket asks at every fragment
            return ""
        return "".join(rewriter.held.text for rewriter in reversed(self._rewriters))

    def _is_after_sentence(self) -> bool:
        prose = self._sections.unsaid + self._rewriting()
        is_parted = prose.endswith(" ") or not self._cleaner.held
        return is_parted and ends_sentence(prose)

    def _next_text(self) -> tuple[str, _Mark | None]:
        text, mark = "", None
        while self._fragments and mark is None and (room := _STEP_CHARACTERS - len(text)):
            fragment = self._fragments[0]
            if isinstance(fragment, _Mark):
                mark = fragment
            else:
                text += fragment[self._offset : self._offset + room]
                self._offset += room
                if self._offset < len(fragment):
                    break
            self._fragments.popleft()
            self._offset = 0
        self._unread -= len(text) + (mark is not None)
        self._read += len(text)
        return text, mark

    def _collect(self, is_last: bool) -> None:
        written = self._prose.collect()
        self._queued += sum(len(part) for part in written if isinstance(part, Traced))
        self._queue += [*written, None] if is_last else written
        while self._queue and not self._options.normalize:
            self._rewrite()

    def _rewrite(self) -> None:
        part = self._queue.popleft()
        text = part if isinstance(part, Traced) else Traced()
        if self._options.normalize and len(text) > _NORMALISED_AHEAD:
            self._queue.appendleft(text[_NORMALISED_AHEAD:])
            text = text[:_NORMALISED_AHEAD]
        self._queued -= len(text)
        for rewriter in self._rewriters:
            text = rewriter.feed(text, is_last=not isinstance(part, Traced))
        if text:
            self._sections.add(text)
        if isinstance(part, Joint):
            self._sections.join(part)
        elif part is None:
            self._sections.end(self.is_blank)
