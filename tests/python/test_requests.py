"""Each program has a process of its own: a limit applies to a whole one."""

import sys
import textwrap

from support import cli, run
from test_limit import PRELUDE, program

GROWS = """
import asyncio, contextvars, inspect
MB = 1 << 20

def tensor(megabytes):
    return torch.ones(int(megabytes * MB), dtype=torch.uint8)

def under_the_limit():
    return status("VmHWM") - status("RssFile") <= limit

class Decoder(torch.nn.Module):
    def forward(self, token, megabytes):
        return tensor(megabytes) + token

    def generate(self, prompt, steps, pause=0.0):
        return sum(len(part) for part in list(self.stream(prompt, steps, pause)))

    def stream(self, prompt, steps, pause=0.0):
        cache = []
        for _ in range(steps):
            cache.append(self(prompt, 10))
            time.sleep(pause)
            yield cache[-1]

    async def later(self, prompt, steps):
        await asyncio.sleep(0.01)
        return await asyncio.to_thread(self.generate, prompt, steps)

token = torch.ones(1, dtype=torch.uint8)
"""


def grows(text, **variables):
    return program(GROWS + textwrap.dedent(text), **variables)


def test_generate_and_methods_are_requests_until_they_end():
    grows("""
        model = memplan.enable(Decoder(), methods=["stream", "later"], memory_limit=limit)
        memory = memplan.memory_of(model)
        with ThreadPoolExecutor(6) as clients:
            served = clients.map(lambda _: model.generate(token, 12, 0.002), range(12))
            assert set(served) == {120 * MB}
            memory.wait_for_plans()
            before = memory.stats()
            model.generate(token, 12)
            assert (before.runs, memory.stats().runs_replayed) == (144, before.runs_replayed + 12)

            first = model.stream(token, 12)
            next(first)
            second = clients.submit(lambda: len(list(model.stream(token, 12))))
            until_queued(memory)
            assert len(list(first)) == 11 and second.result() == 12

        abandoned = model.stream(token, 12)
        next(abandoned)
        del abandoned

        async def main():
            return await asyncio.gather(*(model.later(token, 12) for _ in range(4)))
        assert asyncio.run(main()) == [120 * MB] * 4
        assert memory.stats().refusals == 0 and under_the_limit()
    """)


def test_a_request_follows_its_work_and_can_be_handed_on():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit, max_wait_seconds=0)
        scripted = torch.jit.CompilationUnit(
            "def make(n: int):\\n return torch.ones(n, dtype=torch.uint8).max()\\n"
            "def forked(n: int):\\n return torch.jit.wait(torch.jit.fork(make, n))\\n"
        )
        def on_a_thread(work):
            outcome = []
            def attempt():
                try:
                    work()
                    outcome.append("served")
                except memplan.MemoryLimitError as error:
                    outcome.append(error.reason)
            thread = threading.Thread(target=attempt)
            thread.start(), thread.join()
            return outcome[0]

        large = lambda: tensor(150)
        with memory.request(150) as request, ThreadPoolExecutor(1) as pool:
            def joined():
                with request:
                    large()
            assert on_a_thread(large) == "busy"
            assert on_a_thread(joined) == "served"
            context = contextvars.copy_context()
            assert on_a_thread(lambda: context.run(large)) == "served"
            pool.submit(lambda: len(large())).result()
            assert scripted.forked(150 * MB) == 1

        request = memory.request(150).open()
        assert "max_wait_seconds" in refusal(large)
        assert on_a_thread(lambda: (joined(), request.close())) == "served"
        assert on_a_thread(large) == "served"
    """)


def test_coroutines_wait_without_blocking_the_loop_and_can_be_cancelled():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit)
        order = []

        async def handle(name, seconds=0.0):
            async with memory.request(150):
                order.append(name)
                held = await asyncio.to_thread(tensor, 150)
                try:
                    await asyncio.sleep(seconds)
                finally:
                    del held  # A cancelled task's traceback would keep it.

        @memory.request()
        async def pieces(count):
            for index in range(count):
                yield len(tensor(1)) + index

        async def main():
            await handle("warm")
            first = asyncio.create_task(handle("first", 3600))
            others = [asyncio.create_task(handle(index)) for index in range(6)]
            while memory.stats().queue_length < 6:
                await asyncio.sleep(0.01)
            for task in (*others[::2], first):
                task.cancel()
            await asyncio.gather(first, *others, return_exceptions=True)
            assert [part async for part in pieces(2)] == [MB, MB + 1]

        asyncio.run(main())
        assert order == ["warm", "first", 1, 3, 5] and memory.stats().refusals == 0, order
        assert inspect.isasyncgenfunction(pieces) and memory.stats().queue_length == 0
        assert under_the_limit()
    """)


def test_memory_from_malloc_is_learned_reserved_and_saved(tmp_path):
    decode = f"""
        memory = memplan.ModelMemory(memory_limit=limit)
        path = {str(tmp_path / "plans.json")!r}

        def upload(width, height):
            with memory.request(width, height):
                image = bytearray(b"1") * (8 * width * height)
                time.sleep(0.05)
                return len(tensor(width * height / MB)) + len(image)
    """
    crowd = """
        assert "for request(8000, 6000)" in refusal(upload, 8000, 6000)
        with ThreadPoolExecutor(4) as clients:
            list(clients.map(upload, [4000] * 4, [3000] * 4))
        assert under_the_limit()
        memory.save(path)
    """
    grows(decode + "\n        for side in 500, 700, 1000, 1500: upload(side, side)" + crowd)
    grows(decode + "\n        memory.load(path)" + crowd)


def test_scratch_space_that_a_kernel_takes_from_malloc_is_reserved():
    grows("""
        class Largest(torch.nn.Module):
            def forward(self, row):
                return row.topk(90_000).values  # Slow enough for a busy machine to see.
        row = torch.rand(1, 6_000_000)
        model = memplan.enable(Largest(), memory_limit=limit)
        with ThreadPoolExecutor(4) as clients:
            list(clients.map(model, [row] * 12))
        assert under_the_limit()
    """)


def test_requests_that_a_number_sizes_are_all_served():
    grows("""
        class Parts(torch.nn.Module):
            def forward(self, x, megabytes):
                return len([tensor(10) for _ in range(megabytes // 10)])
        model = memplan.enable(Parts(), memory_limit=limit)
        for _ in range(4):
            model(token, 10)
        with ThreadPoolExecutor(12) as clients:
            assert set(clients.map(model, [token] * 12, [150] * 12)) == {15}
        for _ in range(2):
            refusal(model, token, 260)
        assert all(model(token, 10) == 1 for _ in range(50)) and under_the_limit()
    """)


def test_one_large_request_does_not_hold_back_small_ones_of_its_shape_for_long():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit, max_wait_seconds=0)
        def serve(megabytes, meanwhile=lambda: None):
            with memory.run(token):
                held = tensor(megabytes)
                meanwhile()
        serve(120)
        for _ in range(100):
            serve(1), memory.wait_for_plans()
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(serve, [1] * 8, [threading.Barrier(8, timeout=20).wait] * 8))
    """)


def test_tensors_that_intra_op_threads_make_refuse_no_request():
    text = """
        layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        model = memplan.enable(torch.nn.TransformerEncoder(layer, 2).eval(), memory_limit=limit)
        @torch.no_grad()
        def serve(index):
            model(torch.ones(4, 600 if index % 8 == 0 else 20 + index, 64))
        with ThreadPoolExecutor(16) as clients:
            list(clients.map(serve, range(96)))
    """
    grows(text, OMP_NUM_THREADS="2")


def test_a_model_may_call_another_through_a_thread_pool():
    grows("""
        inner, pool = memplan.enable(Decoder(), memory_limit=limit), ThreadPoolExecutor(4)
        class Outer(torch.nn.Module):
            def forward(self, x):
                held = tensor(40)
                return len(held) + len(pool.submit(inner, x, 35).result())
        outer = memplan.enable(Outer(), max_concurrent_runs=2)
        with ThreadPoolExecutor(4) as clients:
            assert set(clients.map(outer, [token] * 16)) == {75 * MB}
    """)


def test_a_refusal_says_what_a_program_needs_and_changes_nothing_in_libtorch():
    grows("""
        import pickle
        model = memplan.enable(Outer(), memory_limit=limit)
        model(torch.ones(10))
        scripted = memplan.enable(torch.jit.trace(Outer(), torch.ones(3)))
        for call in (lambda: tensor(1000), lambda: scripted(torch.ones(16384))):
            try:
                call()
            except torch.OutOfMemoryError as caught:
                error = pickle.loads(pickle.dumps(caught))
            assert type(error) is memplan.MemoryLimitError and " out of memory." in str(error)
            assert error.reason == "too_large", error
            assert 1000 * MB <= error.needed_bytes < 1100 * MB, error
            assert 120 * MB < error.available_bytes < 200 * MB, error
            del error

        # The result fits, and a contiguous copy of the strided operand does not.
        left = torch.ones(1, dtype=torch.bfloat16).expand(2, 64, 4_000_000)[:, :, ::2]
        right = left.transpose(1, 2)
        refusal(torch.bmm, left, right)
        assert torch.backends.mkldnn.enabled

        assert memplan.can_serve()
        leak = bytearray(b"1") * (200 * MB)
        assert memplan.can_serve()  # It may be a spike.
        assert "[exhausted" in refusal(model, torch.ones(10)) and not memplan.can_serve()
        del leak
        assert memplan.can_serve() and model(torch.ones(10)) == 100
    """)


def test_a_refusal_that_is_kept_holds_none_of_the_refused_works_tensors():
    grows("""
        model = memplan.enable(Decoder(), memory_limit=limit, max_wait_seconds=0)
        class Parts(torch.nn.Module):
            def forward(self, rows):
                parts = []
                for _ in rows:
                    parts.append(tensor(10))
        with ThreadPoolExecutor(1) as client:
            kept = client.submit(memplan.enable(Parts()), torch.ones(100)).exception()
        assert kept.reason == "too_large" and len(model(token, 60)) == 60 * MB
    """)


def test_a_request_that_lacks_a_thread_does_not_hold_up_those_that_have_the_threads():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit, max_wait_seconds=20)
        def serve():
            with memory.request(130):
                tensor(130)
        for _ in range(5):
            serve()
        async def main():
            loop = asyncio.get_running_loop()
            loop.set_default_executor(ThreadPoolExecutor(1))
            async with memory.request(130):
                waiting = contextvars.Context().run(loop.run_in_executor, None, serve)
                until_queued(memory)
                await asyncio.to_thread(tensor, 130)
            await waiting
        asyncio.run(main())
    """)


def test_what_threads_freed_to_malloc_leaves_the_room_whole():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit)
        together, in_turn = threading.Barrier(12), threading.Lock()
        def decode(_):
            together.wait()
            with in_turn:
                for _ in range(3):
                    bytearray(b"1") * (24 * MB)
        with ThreadPoolExecutor(12) as clients:
            list(clients.map(decode, range(12)))
            with memory.run():
                tensor(150)
    """)


def test_a_child_serves_beside_what_its_parents_request_held():
    grows("""
        memory = memplan.ModelMemory(memory_limit=limit)
        holds, done = threading.Event(), threading.Event()
        def hold():
            with memory.run():
                held = tensor(150)
                holds.set(), done.wait()
        threading.Thread(target=hold).start()
        holds.wait()
        if os.fork() == 0:
            with memory.run():
                tensor(150)
            os._exit(0)
        done.set()
        assert os.wait()[1] == 0
    """)


def test_a_crowd_of_threads_never_has_more_turns_than_it_may():
    program("""
        memory = memplan.ModelMemory(max_concurrent_runs=2)
        inside, most = set(), []
        def request(index):
            with memory.run():
                inside.add(index)
                time.sleep(0.001)
                most.append(len(inside))
                inside.remove(index)
        with ThreadPoolExecutor(500) as clients:
            list(clients.map(request, range(500)))
        assert max(most) == 2
        assert "max_concurrent_runs" in [finding.kind for finding in memory.explain()]
    """)


def test_auto_counts_the_cores_of_the_process_and_not_of_a_pinned_thread():
    text = """
        torch.ones(1 << 22).sum()
        torch.set_num_threads(1)
        memory = memplan.ModelMemory(max_concurrent_runs="auto", max_wait_seconds=0, service="own")
        if os.cpu_count() > 1:
            done = hold_a_run(memory)
            with memory.run():
                done.set()
    """
    program(text, OMP_PROC_BIND="true", OMP_NUM_THREADS="2")


def test_exec_makes_requests_of_generate_and_of_named_functions(tmp_path):
    (tmp_path / "work.py").write_text(
        textwrap.dedent("""
            import time, torch
            routes = []
            def handle(megabytes):
                parts = [(time.sleep(0.005), torch.ones(10 << 18)) for _ in range(megabytes // 10)]
                return len(parts)
            routes.append(handle)
        """)
    )
    (tmp_path / "serve.py").write_text(
        PRELUDE.replace("import memplan, torch", "import torch")
        + GROWS
        + textwrap.dedent("""
            import work
            async def own(megabytes):
                return await asyncio.to_thread(tensor, megabytes)
            room = (int(os.environ["MEMPLAN_MEMORY_LIMIT"]) - status("RssAnon")) // MB
            steps = room // 15
            with ThreadPoolExecutor(4) as clients, torch.no_grad():
                model = Decoder()
                list(clients.map(lambda _: model.generate(token, steps, 0.005), range(8)))
                assert set(clients.map(work.routes[0], [10 * steps] * 8)) == {steps}
            assert str(inspect.signature(work.handle)) == "(megabytes)"
            try:
                asyncio.run(own(2 * room))
            except torch.OutOfMemoryError as error:
                print(error)
        """)
    )
    idle = int(run(sys.executable, "-c", PRELUDE + "print(limit)").stdout)
    names = ("work:handle", "serve:own", "work:missing")
    flags = [word for name in names for word in ("--request", name)]
    result = cli(
        "exec", "--memory-limit", idle, *flags, "--", sys.executable, tmp_path / "serve.py"
    )
    assert "memplan refused a request for own(" in result.stdout
    assert result.stderr.count("had no effect") == 1 and "work:missing" in result.stderr
    assert "package.module:function" in cli("exec", "--request", "f", "--", "true", status=1).stderr


def test_a_share_covers_forked_and_spawned_workers_together(tmp_path):
    (tmp_path / "service.py").write_text(
        PRELUDE
        + GROWS
        + textwrap.dedent("""
            import multiprocessing, sys

            def work(inside, most, all_ready):
                memory = memplan.ModelMemory(
                    memory_limit="100%", container_memory=sys.argv[1], service=__file__
                )
                with memory.run():
                    pass
                all_ready.wait()
                while memory.stats().service_workers < 2:
                    time.sleep(0.01)
                size = memory.explain().limit_bytes - memory.explain().counted_bytes
                assert "with 2 workers" in str(memory.explain()) and size > 100 * MB
                all_ready.wait()
                for _ in range(4):
                    with memory.run():
                        held = torch.empty(size * 6 // 10, dtype=torch.uint8)
                        with inside.get_lock():
                            inside.value += 1
                            most.value = max(most.value, inside.value)
                        time.sleep(0.05)
                        with inside.get_lock():
                            inside.value -= 1
                        del held

            if __name__ == "__main__":
                spawn = multiprocessing.get_context("spawn")
                shared = spawn.Value("i"), spawn.Value("i"), spawn.Barrier(2)
                workers = [
                    multiprocessing.get_context(way).Process(target=work, args=shared)
                    for way in ("fork", "spawn")
                ]
                [worker.start() for worker in workers], [worker.join() for worker in workers]
                assert [worker.exitcode for worker in workers] == [0, 0] and shared[1].value == 1
        """)
    )
    run(sys.executable, tmp_path / "service.py", "1500M")
