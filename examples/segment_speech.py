"""Print where a WAV file has speech, by a voice detector such as Silero's `silero_vad.onnx`.

The model takes a frame of samples as its first input, and gives the chance of speech as its first
output. It may take the sample rate as `sr`. `netrt show MODEL` suggests the `--state` pairs.
"""

import argparse
import sys
import wave

import numpy as np

import netrt


def read_wav(path):
    """The samples, with the channels mixed, and their rate."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            raise wave.Error("expected 16-bit samples")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        mixed = samples.reshape(-1, file.getnchannels()).mean(1, dtype=np.float32)
        return mixed / 32768, file.getframerate()


def chances_of_speech(predictor, states, samples, rate, hop, context):
    """One for each hop. A frame starts with the last samples of the one before."""
    stream = predictor.stream({"sr": rate} if "sr" in predictor.inputs else {}, states=states)
    padded = np.pad(samples, (context, -len(samples) % hop))
    for start in range(0, len(samples), hop):
        outputs = stream.run({predictor.inputs[0]: padded[None, start : start + context + hop]})
        yield outputs[predictor.outputs[0]].item()


def segments(chances, begin=0.5, end=0.35):
    """In hops. The two thresholds keep a wavering chance from cutting a word in pieces."""
    start = None
    for hop, chance in enumerate([*chances, 0]):
        if start is None and chance >= begin:
            start = hop
        elif start is not None and chance < end:
            yield start, hop
            start = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("wav", help="16-bit, at 8 or 16 kHz")
    parser.add_argument("--state", action="append", metavar="OUTPUT=INPUT")
    options = parser.parse_args()
    states = dict(pair.partition("=")[::2] for pair in options.state or ["stateN=state"])
    try:
        samples, rate = read_wav(options.wav)
        if rate not in (8000, 16000):
            raise wave.Error(f"expected 8000 or 16000 samples a second, got {rate}")
        hop, predictor = rate * 32 // 1000, netrt.Predictor.load(options.model)
        chances = chances_of_speech(predictor, states, samples, rate, hop, context=hop // 8)
        for start, end in segments(chances):
            print(f"{start * hop / rate:.2f} s to {min(end * hop, len(samples)) / rate:.2f} s")
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"{options.wav}: {str(error) or 'it is cut short'}")
    except netrt.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
