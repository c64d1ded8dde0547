"""Transcribes recordings of any length with Whisper.

    uvicorn speech_service:app
    curl localhost:8000/transcribe --data-binary @talk.wav

The body is a WAV file with one channel of 16 bits. MODEL names another Whisper, or a folder.
"""

import asyncio
import os
import tempfile
import wave
from typing import cast

import memplan
import numpy as np
import torch
import transformers
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from scipy.signal import resample_poly

MAX_UPLOAD_BYTES = 500 << 20

name = os.environ.get("MODEL", "openai/whisper-base")
processor = transformers.WhisperProcessor.from_pretrained(name)
model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
RATE, WINDOW = processor.feature_extractor.sampling_rate, processor.feature_extractor.n_samples

memplan.enable(model, memory_limit="80%", max_wait_seconds=120)
memory = cast(memplan.ModelMemory, memplan.memory_of(model))

app = FastAPI()


@torch.inference_mode()
def text_of(recording: wave.Wave_read) -> str:
    samples = np.frombuffer(recording.readframes(recording.getnframes()), np.int16)
    sound = resample_poly(samples / np.float32(1 << 15), RATE, recording.getframerate())
    features = processor(
        np.pad(sound, (0, max(WINDOW - len(sound), 0))),  # Whisper takes at least one window.
        sampling_rate=RATE,
        truncation=False,
        padding="longest",
        return_attention_mask=True,
        return_tensors="pt",
    )
    tokens = model.generate(**features, return_timestamps=True)
    return str(processor.decode(tokens[0], skip_special_tokens=True)).strip()


@app.post("/transcribe")
async def transcribe(http: Request) -> Response:
    with tempfile.TemporaryFile() as file:  # An upload that waits then holds no memory.
        async for chunk in http.stream():
            file.write(chunk)
            if file.tell() > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"the file has more than {MAX_UPLOAD_BYTES} bytes")
        file.seek(0)
        try:
            recording = wave.Wave_read(file)  # This reads only the header.
        except (wave.Error, EOFError) as error:
            raise HTTPException(400, "the body is no WAV file") from error
        if (recording.getnchannels(), recording.getsampwidth()) != (1, 2):
            raise HTTPException(400, "the recording must have one channel of 16 bits")
        # The samples, the spectrogram and the model are one request.
        async with memory.request(recording.getnframes()):
            return JSONResponse({"text": await asyncio.to_thread(text_of, recording)})


@app.exception_handler(memplan.MemoryLimitError)
async def refuse(_: Request, error: memplan.MemoryLimitError) -> Response:
    status = 413 if error.reason == "too_large" else 503
    return JSONResponse({"reason": error.reason, "detail": str(error)}, status)
