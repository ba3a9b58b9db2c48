"""note-env FILE: a program that writes its own PYTH* and KINE* variables to FILE, each ending in a zero byte.

It runs in the trainer's image, which may have no shell and no C library, and a failure would block the pod. So it makes
three system calls, ignores their results, and exits with 0. It is short enough to need no compiler.
"""

import struct

_X86_64 = (
    "488b7c2410"  # mov rdi, [rsp+16]; argv[1]
    "be01020000"  # mov esi, 0x201; O_WRONLY | O_TRUNC
    "b802000000"  # mov eax, 2; open
    "0f05"  # syscall
    "89c7"  # mov edi, eax
    "488d5c2418"  # lea rbx, [rsp+24]; the end of argv
    "4883c308"  # next: add rbx, 8
    "488b33"  # mov rsi, [rbx]
    "4885f6"  # test rsi, rsi
    "7424"  # jz done
    "813e50595448"  # cmp dword ptr [rsi], 0x48545950; "PYTH"
    "7408"  # je keep
    "813e4b494e45"  # cmp dword ptr [rsi], 0x454e494b; "KINE"
    "75e4"  # jne next
    "31d2"  # keep: xor edx, edx
    "ffc2"  # more: inc edx
    "807c16ff00"  # cmp byte ptr [rsi+rdx-1], 0
    "75f7"  # jne more
    "b801000000"  # mov eax, 1; write
    "0f05"  # syscall
    "ebd0"  # jmp next
    "31ff"  # done: xor edi, edi
    "b83c000000"  # mov eax, 60; exit
    "0f05"  # syscall
)
_AARCH64 = (
    "600c8092"  # mov x0, #-100; AT_FDCWD
    "e10b40f9"  # ldr x1, [sp, #16]; argv[1]
    "224080d2"  # mov x2, #0x201; O_WRONLY | O_TRUNC
    "080780d2"  # mov x8, #56; openat
    "010000d4"  # svc #0
    "f30300aa"  # mov x19, x0
    "f4830091"  # add x20, sp, #32; the environment
    "152a8b52"  # mov w21, #0x5950
    "950aa972"  # movk w21, #0x4854, lsl #16; "PYTH"
    "76298952"  # mov w22, #0x494b
    "d6a9a872"  # movk w22, #0x454e, lsl #16; "KINE"
    "818640f8"  # next: ldr x1, [x20], #8
    "a10100b4"  # cbz x1, done
    "230040b9"  # ldr w3, [x1]
    "7f00156b"  # cmp w3, w21
    "6410567a"  # ccmp w3, w22, #4, ne
    "61ffff54"  # b.ne next
    "020080d2"  # mov x2, #0
    "23686238"  # more: ldrb w3, [x1, x2]
    "42040091"  # add x2, x2, #1
    "c3ffff35"  # cbnz w3, more
    "e00313aa"  # mov x0, x19
    "080880d2"  # mov x8, #64; write
    "010000d4"  # svc #0
    "f3ffff17"  # b next
    "000080d2"  # done: mov x0, #0
    "a80b80d2"  # mov x8, #93; exit
    "010000d4"  # svc #0
)
_MACHINES = {"x86_64": (62, _X86_64), "aarch64": (183, _AARCH64)}  # with ELF's number for each
_FOR_OTHER_MACHINES = b'#!/bin/sh\nprintf "PYTHONPATH=%s" "$PYTHONPATH" > "$1"\nexit 0\n'

_ADDRESS = 0x400000
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_EXECUTABLE, _LOAD, _STACK, _READ_EXECUTE, _READ_WRITE = 2, 1, 0x6474E551, 5, 6


def program(machine: str) -> bytes:
    """For a machine as `uname -m` names it."""
    if machine not in _MACHINES:
        return _FOR_OTHER_MACHINES
    number, digits = _MACHINES[machine]
    code, start = bytes.fromhex(digits), _HEADER.size + 2 * _SEGMENT.size
    size, sizes = start + len(code), (_HEADER.size, _SEGMENT.size, 2, 0, 0, 0)
    header = _HEADER.pack(b"\x7fELF\2\1\1", _EXECUTABLE, number, 1, _ADDRESS + start, _HEADER.size, 0, 0, *sizes)
    whole_file = _SEGMENT.pack(_LOAD, _READ_EXECUTE, 0, _ADDRESS, _ADDRESS, size, size, 0x10000)
    return header + whole_file + _SEGMENT.pack(_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16) + code
