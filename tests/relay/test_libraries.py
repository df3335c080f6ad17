"""Real Bot API libraries, against a real gateway process."""

import asyncio
import io

import pytest

from tests.relay.support import FIRST_PROVISIONAL, config, is_write
from tests.support.telegram import TOKEN, error

PICTURE = bytes(range(256)) * 100


class Ptb:
    async def run(self, root, done):
        from telegram import InlineKeyboardButton, InlineKeyboardMarkup
        from telegram.ext import Application, CallbackQueryHandler, MessageHandler, filters

        async def photo(update, context):
            data = await (await update.message.photo[-1].get_file()).download_as_bytearray()
            await update.message.reply_photo(bytes(data), caption="yours", filename="é ü.png")
            keys = InlineKeyboardMarkup([[InlineKeyboardButton("Yes", callback_data="yes")]])
            menu = await update.message.reply_text("Keep", reply_markup=keys, do_quote=True)
            done.put_nowait((await menu.edit_text("Keep it?", reply_markup=keys)).message_id)

        async def press(update, context):
            await update.callback_query.answer()
            done.put_nowait((await update.callback_query.edit_message_text("Kept")).message_id)

        builder = Application.builder().token(TOKEN)
        app = builder.base_url(f"{root}/bot").base_file_url(f"{root}/file/bot").build()
        app.add_handlers([MessageHandler(filters.PHOTO, photo), CallbackQueryHandler(press)])
        async with app:
            await app.start()
            await app.updater.start_polling(drop_pending_updates=True)
            try:
                await asyncio.Event().wait()
            finally:
                await app.updater.stop()
                await app.stop()


class Aiogram:
    async def run(self, root, done):
        from aiogram import Bot, Dispatcher, F, types
        from aiogram.client.session.aiohttp import AiohttpSession
        from aiogram.client.telegram import TelegramAPIServer

        dispatcher = Dispatcher()

        @dispatcher.message(F.photo)
        async def photo(message, bot):
            data = (await bot.download(message.photo[-1], io.BytesIO())).read()
            await message.answer_photo(types.BufferedInputFile(data, "é ü.png"), caption="yours")
            button = types.InlineKeyboardButton(text="Yes", callback_data="yes")
            keys = types.InlineKeyboardMarkup(inline_keyboard=[[button]])
            menu = await message.reply("Keep", reply_markup=keys)
            done.put_nowait((await menu.edit_text("Keep it?", reply_markup=keys)).message_id)

        @dispatcher.callback_query()
        async def press(query):
            await query.answer()
            done.put_nowait((await query.message.edit_text("Kept")).message_id)

        bot = Bot(TOKEN, session=AiohttpSession(api=TelegramAPIServer.from_base(root)))
        await bot.delete_webhook(drop_pending_updates=True)
        polling = asyncio.create_task(dispatcher.start_polling(bot, handle_signals=False))
        try:
            await asyncio.Event().wait()
        finally:
            await dispatcher.stop_polling()
            await polling


@pytest.mark.parametrize("library", [Ptb, Aiogram])
@pytest.mark.slow
async def test_photos_buttons_and_edits_work_in_and_out_of_an_outage(
    gateway, real_telegram, library
):
    def limited(call):
        return error(429, "Too Many Requests", retry_after=1) if is_write(call) else None

    telegram, done = real_telegram, asyncio.Queue()
    telegram.files["cat"] = PICTURE
    sizes = [{"file_id": "cat", "file_unique_id": "c", "width": 9, "height": 9}]
    telegram.push(photo=sizes, chat=1)
    await gateway.configure(config(telegram)).start()
    bot = asyncio.create_task(library().run(gateway.url, done))
    try:
        for chat in (1, 2):
            if chat == 2:
                telegram.fault = limited
                telegram.push(photo=sizes, chat=chat)
            menu = await asyncio.wait_for(done.get(), 60)
            assert chat == 1 or menu > FIRST_PROVISIONAL
            telegram.fault = lambda call: None
            await telegram.wait_for(lambda: telegram.shows(chat) == ["yours", "Keep it?"])  # noqa: B023
            telegram.press(list(telegram.shown.values())[-1], "yes")
            assert await asyncio.wait_for(done.get(), 30) == menu
            await telegram.wait_for(lambda: telegram.shows(chat) == ["yours", "Kept"])  # noqa: B023
    finally:
        bot.cancel()
        await asyncio.wait([bot])
    sent = (call.params for call in telegram.sent if call.method == "sendPhoto")
    photos = [next(value for value in each.values() if isinstance(value, tuple)) for each in sent]
    assert photos == [("é ü.png", PICTURE)] * 2 and len(telegram.tries("answerCallbackQuery")) == 2
    assert TOKEN not in "".join(gateway.lines)
