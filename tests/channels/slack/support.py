async def idle(clock, seconds):
    """In strides, which spares the gateway's own short timers most of their turns."""
    await clock.settle()
    for _ in range(seconds // 10):
        clock.skip(10)
        await clock.run(0)
