"""A reply as a mail. Nothing in its text or file names can reach the headers as more than text."""

import re
from email import policy
from email.message import EmailMessage
from email.utils import format_datetime
from html import escape

from markdown_it import MarkdownIt

from midwatch.channels.email.decoding import one_line
from midwatch.channels.email.threads import Parent
from midwatch.channels.splitting import as_markdown, is_visible
from midwatch.core.clock import instant
from midwatch.core.types import Reply
from midwatch.core.work import Part

NO_AUTO_REPLIES = ("X-Auto-Response-Suppress", "OOF, AutoReply")  # "All" would stop bounces too
# Refolding would turn a long Message-ID into encoded words, which no mail program matches.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
# No images: a mail program fetches them unasked, and so tells a third party what is in the URL.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
_MEDIA_TYPE = re.compile(r"(?!multipart/|message/)[\w.+-]{1,30}/[\w.+-]{1,100}", re.A)
_SUBJECT_CHARS = 70
_RENDERED_CHARS = 200_000


def split(reply: Reply) -> tuple[Part, ...]:
    """A part holds one file, so the first goes with the text, and each other one by itself."""
    text = reply.text.strip("\n") if is_visible(reply.text) else ""
    first, others = next(iter(reply.attachments), None), reply.attachments[1:]
    if not (text or first):
        return ()
    return as_markdown((Part(text, attachment=first), *(Part(attachment=file) for file in others)))


def compose(
    part: Part,
    mark: str | None,
    parent: Parent | None,
    sender: str,
    recipient: str,
    message_id: str,
    now_ms: int,
) -> bytes:
    mail = EmailMessage(_POLICY)
    mail.set_raw("From", sender)
    mail.set_raw("To", recipient)
    mail["Subject"] = _inert(_subject(part, parent))
    mail["Date"] = format_datetime(instant(now_ms))
    mail.set_raw("Message-ID", message_id)
    if parent and parent.references:
        mail.set_raw("In-Reply-To", parent.references[-1])
        mail.set_raw("References", "\n ".join(parent.references))
    mail["Auto-Submitted"] = "auto-replied" if parent else "auto-generated"
    mail.set_raw(*NO_AUTO_REPLIES)
    text = f"{mark}\n\n{part.text}" if mark else part.text
    mail.set_content(text, cte="quoted-printable")
    if part.layout and 0 < len(part.text) <= _RENDERED_CHARS:
        marked = f"<p>{escape(mark)}</p>\n" if mark else ""
        mail.add_alternative(marked + _MARKDOWN.render(part.text), "html", cte="quoted-printable")
    if file := part.attachment:
        is_usable = _MEDIA_TYPE.fullmatch(kind := file.media_type.partition(";")[0].strip().lower())
        main, sub = (kind if is_usable else "application/octet-stream").split("/")
        mail.add_attachment(file.data, main, sub, filename=_inert(file.name) or "file")
    return mail.as_bytes()


def _subject(part: Part, parent: Parent | None) -> str:
    if parent:
        return parent.subject if parent.subject[:3].lower() == "re:" else f"Re: {parent.subject}"
    lines = (line.strip("#*_>`- \t\r") for line in part.text.split("\n"))
    first = next(filter(None, lines), part.attachment.name if part.attachment else "")
    return first if len(first) <= _SUBJECT_CHARS else f"{first[: _SUBJECT_CHARS - 3]}..."


def _inert(text: str) -> str:
    """The library decodes an encoded word that it is given, line breaks and all."""
    return one_line(text).replace("=?", "= ?")
