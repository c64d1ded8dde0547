"""A request lasts as long as anything works for it, and no longer, whatever interrupts it."""

import json
import sys

import pytest
from support import ROOT, run
from test_requests import grows


def test_a_cancelled_request_stays_open_until_its_thread_has_left():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit)
        def decode(megabytes):
            image = bytearray(b"1") * (megabytes * MB)
            time.sleep(0.3)
        async def handle(megabytes):
            async with memory.request(megabytes):
                await asyncio.to_thread(decode, megabytes)
        async def main():
            for megabytes in 10, 20, 40, 120:
                await handle(megabytes)
            tasks = [asyncio.create_task(handle(120)) for _ in range(4)]
            for task in tasks:
                await asyncio.sleep(0.1)
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await handle(120)
        asyncio.run(main())
        assert under_the_limit()
    """)


def test_a_timeout_that_lands_anywhere_leaves_no_request_open():
    grows("""
        import random
        memory = memplan.ModelMemory(memory_limit=limit, max_wait_seconds=0)
        def serve():
            with memory.request(150):
                pass
        for _ in range(4):
            with memory.request(150):
                tensor(150)
        def time_out(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        draw, errors = random.Random(1), []
        for _ in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, draw.uniform(1e-5, 2e-4))
                while True:
                    serve()
            except TimeoutError as error:
                errors.append(error)  # It keeps the frames, and all that they hold.
        assert not memplan._library.native.has_request()
        with ThreadPoolExecutor(1) as other:
            other.submit(tensor, 180).result()
    """)


def test_streams_that_their_readers_leave_teach_enough_to_overlap():
    grows("""
        model = memplan.enable(Decoder(), methods="stream", memory_limit=limit, max_wait_seconds=1)
        for _ in range(3):
            for _ in model.stream(token, 50):
                break
        streams = [model.stream(token, 50) for _ in range(6)]
        assert all(len(next(stream)) == 10 * MB for stream in streams)
    """)


def test_a_decorated_generator_keeps_its_request_on_any_thread_and_in_any_context():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit, max_wait_seconds=0)
        @memory.request(150)
        def stream():
            for _ in range(3):
                yield len(tensor(150))
        for _ in range(3):
            steps = stream()
            for expected in (*[150 * MB] * 3, None):
                with ThreadPoolExecutor(1) as thread:
                    step = thread.submit(contextvars.copy_context().run, next, steps, None)
                assert step.result() == expected
    """)


def test_the_waiters_of_a_loop_that_is_closed_leave_the_queue():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit)
        async def handle():
            async with memory.request(150):
                pass
        with memory.request(150):
            loop = asyncio.new_event_loop()
            task = contextvars.Context().run(loop.create_task, handle())
            loop.run_until_complete(asyncio.sleep(0.05))
            assert memory.stats().queue_length == 1
            loop.close()
            assert memory.stats().queue_length == 0
    """)


@pytest.mark.parametrize("megabytes", [2, 4000], ids=["served", "refused"])
def test_an_allocation_under_a_lock_of_libtorchs_never_waits_for_the_gil(megabytes):
    grows(f"""
        import faulthandler, contextlib
        faulthandler.dump_traceback_later(60, exit=True)
        memory = memplan.ModelMemory(memory_limit=limit)
        weights = torch.ones(1).expand({megabytes} << 18)[: 1 << 24]
        def sample():
            with contextlib.suppress(memplan.MemoryLimitError):
                torch.multinomial(weights, 2, replacement=True)
        async def handle():
            async with memory.request(1):
                await asyncio.to_thread(sample)
        async def main():
            held = tensor({150 if megabytes > 2 else 1})
            for _ in range({2 if megabytes > 2 else 100}):
                task = asyncio.create_task(handle())
                while not task.done():
                    torch.manual_seed(0)
                    await asyncio.sleep(0)
        asyncio.run(main())
    """)


def test_green_threads_are_refused_at_set_up_with_the_cure():
    grows("""
        import sys, types
        sys.modules["gevent.monkey"] = types.SimpleNamespace(is_module_patched=lambda name: True)
        memplan.ModelMemory()
        try:
            memplan.enable(Decoder(), memory_limit=limit)
        except RuntimeError as error:
            assert "gthread" in str(error)
        else:
            raise AssertionError("it was accepted")
    """)


def test_two_streams_of_a_cold_model_can_be_read_in_step():
    grows("""
        model = memplan.enable(Decoder(), methods="stream", memory_limit=limit, max_wait_seconds=8)
        assert len(list(zip(model.stream(token, 8), model.stream(token, 8)))) == 8
    """)


def test_inputs_that_fill_the_room_make_a_few_requests_busy_and_the_rest_are_served():
    grows("""
        model = memplan.enable(Decoder(), memory_limit=limit, max_wait_seconds=20)
        for _ in range(4):
            model(token, 40)
        together = threading.Barrier(12)
        def serve(_):
            inputs = tensor(12)
            together.wait()
            try:
                return str(len(model(token, 40)))
            except memplan.MemoryLimitError as error:
                return str(error)
        with ThreadPoolExecutor(12) as clients:
            refusals = [text for text in clients.map(serve, range(12)) if text != str(40 * MB)]
        assert 0 < len(refusals) < 9, refusals
        assert all("[busy" in text and "memory.request()" in text for text in refusals), refusals
        assert memplan.can_serve()
    """)


@pytest.mark.parametrize("megabytes", [1, 60])
def test_plain_calls_and_coroutines_may_share_an_executor(megabytes):
    grows(f"""
        model = memplan.enable(Decoder(), memory_limit=limit, max_concurrent_runs=1)
        memory = memplan.memory_of(model)
        async def handle(is_request):
            if not is_request:
                return len(await asyncio.to_thread(model, token, {megabytes}))
            async with memory.request({megabytes}):
                return await handle(False)
        async def main():
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4))
            await handle(True), await handle(False)
            return await asyncio.gather(*(handle(index % 2) for index in range(40)))
        assert asyncio.run(main()) == [{megabytes} * MB] * 40 and under_the_limit()
    """)


def test_a_handler_whose_heap_does_not_follow_its_sizes_is_never_refused_untried():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit)
        def work(megabytes):
            image = bytearray(b"1") * (megabytes * MB)
            time.sleep(0.03)
            memplan.can_serve()  # It looks at the heap, even if memplan's thread has had no core.
        for size in 10, 20, 30, 40, 5000:
            with memory.request(size):
                work(8)
        @memory.request()
        def serve(document_id):
            work(min(document_id, 30))
        for document_id in 3, 7, 14, 30, 1234:
            serve(document_id)
    """)


def test_a_users_threshold_for_malloc_is_left_alone():
    text = """
        import ctypes
        class Info(ctypes.Structure):
            _fields_ = [("sizes", ctypes.c_size_t * 10)]
        (info := ctypes.CDLL(None).mallinfo2).restype = Info
        memory = memplan.ModelMemory(memory_limit=limit)
        before, image = info().sizes[4], bytearray(24 * MB)
        print(info().sizes[4] > before)
    """
    assert grows(text).stdout == "True\n"
    assert grows(text, MALLOC_MMAP_THRESHOLD_=str(32 << 20)).stdout == "False\n"


@pytest.mark.parametrize("seed", [1, 2])
def test_a_mixed_crowd_in_recycled_workers_is_served_within_the_limit(seed):
    figures = json.loads(run(sys.executable, ROOT / "tests/python/crowd.py", seed).stdout)
    assert figures["statuses"] == [0] * 5
    assert figures["limit"] - figures["room"] / 2 < figures["peak"] <= figures["limit"]
