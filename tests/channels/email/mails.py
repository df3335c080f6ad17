"""Mail as it lies in the agent's mailbox."""

import uuid
from email import policy
from email.message import EmailMessage

AGENT, ANN, BOB = "agent@midwatch.test", "ann@example.org", "bob@example.net"
TRUSTED = "mx.midwatch.test"


def passed(sender):
    return f"{TRUSTED}; dmarc=pass (p=none) header.from={sender.partition('@')[2]}"


def mail(text="hello", sender=ANN, file=None, **headers):
    """`In_Reply_To="..."` sets a header, and None removes one."""
    usual = {
        "Authentication_Results": passed(sender),
        "From": sender,
        "To": AGENT,
        "Message_ID": f"<{uuid.uuid4().hex}@example.org>",
    }
    named = (usual | headers).items()
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in named if value)
    if isinstance(text, bytes):
        return head.encode() + b"\r\n" + text
    body = EmailMessage(policy.SMTP)
    body.set_content(text)
    if file:
        body.add_attachment(file.data, *file.media_type.split("/"), filename=file.name)
    return head.encode() + body.as_bytes()


def report(message_id, action="failed"):
    """As Postfix writes one."""
    body = (
        "--b\n\nThis is the mail system.\n--b\nContent-Type: message/delivery-status\n\n"
        f"Reporting-MTA: dns; {TRUSTED}\n\nFinal-Recipient: rfc822; {ANN}\nAction: {action}\n"
        "Status: 5.2.2\nDiagnostic-Code: smtp; 552 5.2.2 Mailbox\n full\n\n"
        f"--b\nContent-Type: text/rfc822-headers\n\nFrom: {AGENT}\nMessage-ID: {message_id}\n\n"
        "--b--\n"
    ).replace("\n", "\r\n")
    return mail(
        body.encode(),
        f"MAILER-DAEMON@{TRUSTED}",
        Authentication_Results=None,
        Return_Path="<>",
        Content_Type="multipart/report; report-type=delivery-status; boundary=b",
    )
