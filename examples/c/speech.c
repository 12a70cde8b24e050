/* Prints where a WAV file has speech, by Silero's voice detector as a library.
 *
 *     python -c "import numpy as np; np.savez('frame', input=np.zeros((1, 576)), sr=16000)"
 *     netrt compile silero_vad.onnx vad/ --name vad --input frame.npz --state stateN=state
 *     cc -O2 -Ivad speech.c vad/libvad.a -o speech
 *     ./speech talk.wav
 *
 * The file must have 16,000 samples of 16 bits a second. Its channels are mixed.
 */
#include <stdio.h>
#include <string.h>

#include "vad.h"

#define RATE 16000
#define HOP 512
#define CONTEXT (VAD_IN_INPUT_SIZE - HOP) /* a frame starts with the end of the one before */

static _Alignas(VAD_MEMORY_ALIGNMENT) unsigned char memory[VAD_MEMORY_SIZE];

static uint32_t read_number(FILE *file, int bytes) {
    uint32_t number = 0;
    for (int i = 0; i < bytes; i++) number |= (uint32_t)(fgetc(file) & 0xFF) << 8 * i;
    return number;
}

static int reads(FILE *file, const char *tag) {
    char found[4];
    return fread(found, 1, 4, file) == 4 && !memcmp(found, tag, 4);
}

/* Goes to the first sample, and gives the channels; or 0 for a file of another kind. */
static int read_header(FILE *file, uint32_t *bytes) {
    int channels = 0;
    char tag[4];
    if (!reads(file, "RIFF") || fseek(file, 4, SEEK_CUR) || !reads(file, "WAVE")) return 0;
    while (fread(tag, 1, 4, file) == 4) {
        *bytes = read_number(file, 4);
        if (!memcmp(tag, "data", 4)) return channels;
        long next = ftell(file) + (long)*bytes + *bytes % 2;
        if (!memcmp(tag, "fmt ", 4)) {
            channels = (int)(read_number(file, 4) >> 16);
            if (read_number(file, 4) != RATE) return 0;
            if (fseek(file, 6, SEEK_CUR) || read_number(file, 2) != 16) return 0;
        }
        if (fseek(file, next, SEEK_SET)) return 0;
    }
    return 0;
}

/* Gives how many samples there were. The rest of the hop is silence. */
static int read_hop(FILE *file, int channels, uint32_t *bytes, float *samples) {
    int count = 0;
    memset(samples, 0, HOP * sizeof *samples);
    for (; count < HOP && *bytes >= 2u * channels; count++, *bytes -= 2u * channels) {
        float sum = 0;
        for (int i = 0; i < channels; i++) sum += (int16_t)read_number(file, 2);
        if (feof(file)) break;
        samples[count] = sum / channels / 32768;
    }
    return count;
}

int main(int argc, char **argv) {
    if (argc != 2) return fputs("usage: speech FILE.wav\n", stderr), 2;
    if (!vad_is_supported()) return fputs("this processor is too old\n", stderr), 1;
    FILE *file = fopen(argv[1], "rb");
    if (!file) return perror(argv[1]), 1;
    uint32_t bytes;
    int channels = read_header(file, &bytes), count;
    if (!channels) return fprintf(stderr, "%s: expected 16-bit WAV at 16 kHz\n", argv[1]), 1;

    const int64_t rate = RATE;
    float frame[VAD_IN_INPUT_SIZE] = {0}, chance;
    double now = 0, start = -1;
    vad_reset(memory);
    for (; (count = read_hop(file, channels, &bytes, frame + CONTEXT)); now += (double)count / RATE) {
        int32_t code = vad_run(memory, frame, &rate, &chance);
        if (code) return fprintf(stderr, "%s\n", vad_error(code)), 1;
        memcpy(frame, frame + HOP, CONTEXT * sizeof *frame);
        /* Two thresholds keep a wavering chance from cutting a word in pieces. */
        if (start < 0 && chance >= 0.5f) start = now;
        if (start >= 0 && chance < 0.35f) printf("%.2f s to %.2f s\n", start, now), start = -1;
    }
    if (start >= 0) printf("%.2f s to %.2f s\n", start, now);
    return 0;
}
