# From CubeCL's CUDA to C++ for device.h. An instruction of PTX becomes a function that is named after it.
/^#include <cuda_(bf16|fp16|runtime)\.h>/d
s/extern __shared__ __align__\([0-9]+\) char (\w+)\[\];/char *\1 = stand_in_shared;/
/asm ?(volatile)?\("/ {
    s/asm ?(volatile)?\("([^ ]+) [^"]*" ?: /ptx.\2(/
    :name
    s/(ptx\w*)(\.|::)/\1_/
    t name
    s/ ?: "memory"//
    s/\) : "/), "/
    s/"=?[a-z]"\(/(/g
}
