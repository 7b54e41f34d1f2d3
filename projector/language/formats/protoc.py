"""Compiles .proto text with Google's compiler.

The compiler runs in a process of its own, which is given two pipes and no directory. So an import can name only
what the caller hands in, and a crash or a slow compilation ends there.
"""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from projector.language.formats.schemas import InvalidSchema, SchemaUnavailable

_NAME = "eventprojection-input.proto"
_TIMEOUT = 30
_MAIN = "import sys; from grpc_tools.protoc import main; sys.exit(main(['protoc', *sys.argv[1:]]))"
_COMPLAINT = re.compile(rf"^(?:/dev/stdin|{re.escape(_NAME)}):(?:(\d+):(\d+):)? (?!warning)(.*)", re.MULTILINE)


def compile_proto(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """Raises InvalidSchema for a mistake in the text, and SchemaUnavailable if the compiler gives no verdict."""
    try:
        status, output, errors = _run(text.encode(), FileDescriptorSet(file=imports).SerializeToString())
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SchemaUnavailable(f"the Protobuf compiler did not run to its end: {type(error).__name__}") from None
    if status == 0:
        return FileDescriptorSet.FromString(output).file[0]
    if complaint := _COMPLAINT.search(errors.decode(errors="replace")):
        line, column, cause = complaint.groups()
        raise InvalidSchema(f"not valid .proto text: {f'line {line}, column {column}: ' if line else ''}{cause[:200]}")
    raise SchemaUnavailable(f"the Protobuf compiler failed with status {status}")


def _run(text: bytes, imports: bytes) -> tuple[int, bytes, bytes]:
    read_end, write_end = os.pipe()
    command = [
        *(sys.executable, "-P", "-c", _MAIN),
        f"--proto_path={_NAME}=/dev/stdin",
        f"--descriptor_set_in=/dev/fd/{read_end}",
        "--descriptor_set_out=/dev/stdout",
        _NAME,
    ]
    pipe = subprocess.PIPE
    with os.fdopen(write_end, "wb") as imports_pipe:
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=[read_end])
        finally:
            os.close(read_end)
        # The compiler reads the imports to their end before anything else. If it has died, its status says so.
        with contextlib.suppress(BrokenPipeError):
            imports_pipe.write(imports)
    with process:
        try:
            output, errors = process.communicate(text, _TIMEOUT)
        finally:
            process.kill()
    return process.returncode, output, errors
