"""What a Slack workspace holds, and the Web API's methods on it."""

import json

BOT, BOT_ID, ANN, EVE, OTHER_BOT = "UBOT", "BBOT", "UANN", "UEVE", "BOTHER"
DM, ROOM = "D1", "C1"


class Refusal(Exception):
    pass


def leaves(message):
    boxes = [box for block in message.get("blocks", ()) for box in block["elements"]]
    return [leaf for box in boxes for leaf in box["elements"]]


class Workspace:
    def __init__(self, clock, events, url):
        self.clock, self.events, self.url = clock, events, url
        self.chats = {DM: [], ROOM: []}
        self.files = {}
        self.page = 999
        self.keeps_metadata = True
        self.scan_s = 1
        self._last_us = 0

    def add(self, chat, text="", user=ANN, **fields):
        # A millisecond on, so that it is after whatever the gateway has just done.
        self._last_us = max(self._last_us + 1, self.clock.now_ms() * 1000 + 1_000)
        ts = "{}.{:06}".format(*divmod(self._last_us, 1_000_000))
        message = {"type": "message", "ts": ts, "text": text, "user": user} | fields
        message = {name: value for name, value in message.items() if value is not None}
        messages = self.chats.setdefault(chat, [])
        if parent := next((m for m in messages if m["ts"] == fields.get("thread_ts")), None):
            parent.update(thread_ts=parent["ts"], latest_reply=ts)
            message["parent_user_id"] = parent.get("user")
        messages.append(message)
        self.announce(chat, message)
        return ts

    def announce(self, chat, message, first_try=0):
        event = message | {"channel": chat}
        if f"<@{BOT}>" in str(message["text"]) and chat[0] != "D":
            self.events.emit(event | {"type": "app_mention"}, first_try)
        self.events.emit(event, first_try)

    def hold(self, name, data):
        file = f"F{len(self.files)}"
        url = f"{self.url}/files-pri/{file}"
        self.files[file] = {"id": file, "name": name, "url_private_download": url, "data": data}
        return {"id": file, "name": name, "mimetype": "application/octet-stream"}

    def ours(self, chat):
        return [each for each in self.chats[chat] if each.get("bot_id") == BOT_ID]

    def _chat(self, chat):
        if chat not in self.chats:
            raise Refusal("channel_not_found")
        return self.chats[chat]

    def _message(self, chat, ts, error="message_not_found"):
        if not (found := [each for each in self._chat(chat) if each["ts"] == ts]):
            raise Refusal(error)
        return found[0]

    def _paged(self, field, items, cursor="0", limit="100", include_all_metadata="", **_):
        end = int(cursor) + min(int(limit), self.page)
        shown, more = items[int(cursor) : end], end < len(items)
        if include_all_metadata not in ("1", "true"):
            shown = [{k: v for k, v in each.items() if k != "metadata"} for each in shown]
        following = {"next_cursor": str(end) if more else ""}
        return {field: shown, "has_more": more, "response_metadata": following}

    def auth_test(self):
        return {"user_id": BOT, "bot_id": BOT_ID}

    def apps_connections_open(self):
        return {"url": self.url.replace("http", "ws") + "/link/?ticket=t"}

    def users_conversations(self, types="public_channel", **paging):
        kinds = {"C": "public_channel", "D": "im", "G": "mpim"}
        chats = [{"id": chat} for chat in self.chats if kinds[chat[0]] in types.split(",")]
        return self._paged("channels", chats, **paging)

    def conversations_info(self, channel):
        return {"channel": {"id": channel, "is_mpim": channel[0] == "G"}}

    def conversations_history(self, channel, oldest="0", **paging):
        tops = [
            each
            for each in reversed(self._chat(channel))
            if each.get("thread_ts", each["ts"]) == each["ts"]
            or each.get("subtype") == "thread_broadcast"
        ]
        return self._paged("messages", [each for each in tops if each["ts"] > oldest], **paging)

    def conversations_replies(self, channel, ts, oldest="0", **paging):
        parent = self._message(channel, ts, "thread_not_found")
        later = [m for m in self.chats[channel] if m.get("thread_ts") == ts < m["ts"] > oldest]
        page = self._paged("messages", later, **paging)
        return page | {"messages": [parent, *page["messages"]]}

    def chat_postMessage(self, channel, text, thread_ts=None, blocks=None, metadata=None, **more):
        self._chat(channel)
        assert not {"link_names", "parse"} & more.keys(), "these turn @here into a mention"
        assert len(text.encode("utf-16-le")) <= 8_000, "Slack would cut it in two"
        fields = {"bot_id": BOT_ID, "thread_ts": thread_ts}
        if blocks:
            fields["blocks"] = json.loads(blocks)
            if not leaves(fields) or not all(leaf["text"] for leaf in leaves(fields)):
                raise Refusal("invalid_blocks")
        if metadata and self.keeps_metadata:
            fields["metadata"] = json.loads(metadata)
        return {"channel": channel, "ts": self.add(channel, text, BOT, **fields)}

    def chat_update(self, channel, ts, text, parse="client"):
        assert parse == "none" and len(text) <= 4_000
        self._message(channel, ts)["text"] = text
        self.events.emit({"type": "message", "subtype": "message_changed", "channel": channel})
        return {"ts": ts}

    def chat_delete(self, channel, ts):
        self.chats[channel].remove(self._message(channel, ts))
        return {"ts": ts}

    def files_getUploadURLExternal(self, filename, length):
        if not int(length):
            raise Refusal("invalid_arguments")
        file = self.hold(filename, None)["id"]
        return {"file_id": file, "upload_url": f"{self.url}/upload/{file}"}

    def files_completeUploadExternal(self, files, channel_id, thread_ts=None, initial_comment=""):
        self._chat(channel_id)
        file = self.files[json.loads(files)[0]["id"]]
        if file["data"] is None or "share" in file:
            raise Refusal("file_not_found")
        shown = [{"id": file["id"], "name": file["name"]}]
        ts = self.add(
            channel_id, initial_comment, BOT, bot_id=BOT_ID, thread_ts=thread_ts, files=shown
        )
        file["share"] = self.clock.monotonic() + self.scan_s, {channel_id: [{"ts": ts}]}
        return {"files": shown}

    def files_info(self, file):
        if not (found := self.files.get(file)):
            raise Refusal("file_not_found")
        scanned_at, share = found.get("share", (0, {}))
        shares = {"private": share} if self.clock.monotonic() >= scanned_at else {}
        return {"file": {"url_private_download": found["url_private_download"], "shares": shares}}
