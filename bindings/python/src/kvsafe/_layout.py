"""The shape of a KV cache: planes and their groups."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

from kvsafe import _abi, _dlpack
from kvsafe._abi import DType
from kvsafe._dlpack import Borrowed, Tensor
from kvsafe._errors import invalid
from kvsafe._native import struct, structs

_DEFAULT_PAGE_TOKENS = 16

ITEM_BYTES = {
    DType.F32: 4,
    DType.F16: 2,
    DType.BF16: 2,
    DType.U8: 1,
    DType.F8_E4M3: 1,
    DType.F8_E5M2: 1,
}

_DTYPES = {
    (_dlpack.FLOAT, 4): DType.F32,
    (_dlpack.FLOAT, 2): DType.F16,
    (_dlpack.BFLOAT, 2): DType.BF16,
    (_dlpack.UINT, 1): DType.U8,
    (_dlpack.INT, 1): DType.U8,
    (_dlpack.FLOAT8_E4M3FN, 1): DType.F8_E4M3,
    (_dlpack.FLOAT8_E5M2, 1): DType.F8_E5M2,
}


@dataclass(frozen=True, slots=True)
class _Adopted:
    """A plane's tensor, and the pages that it has."""

    memory: Borrowed
    page_count: int
    page_tokens: int


@dataclass(frozen=True, slots=True)
class Plane:
    """One tensor of the KV cache, such as a layer's keys, as in kvsafe_plane.

    `Plane.adopt` makes one from a tensor. Without a `base`, the pool allocates the memory. With a
    bare `base`, give `size_bytes` too; keeping that memory alive is the caller's part.
    """

    dtype: DType
    _: KW_ONLY
    head_size: int
    head_count: int = 1
    group: int = 0
    opaque: bool = False
    elsewhere: bool = False
    base: int = 0
    size_bytes: int = 0
    page_stride: int = 0
    token_stride: int = 0
    head_stride: int = 0
    _adopted: _Adopted | None = field(default=None, repr=False, compare=False)

    @classmethod
    def adopt(
        cls,
        tensor: Tensor,
        axes: str = "page token head",
        *,
        group: int = 0,
        dtype: DType | None = None,
        opaque_tokens: int = 0,
    ) -> Self:
        """Takes a strided view, with no copy, and keeps it alive while the library may use it.

        Args:
            tensor: In host or CUDA memory. It must not be resized afterwards.
            axes: Names its leading axes. The rest are contiguous, and hold one head of one token.
                So NHD is "page token head", HND is "page head token", an MLA latent is
                "page token", and a state is "page" or "page head".
            group: Planes of a group share a page table.
            dtype: What the bytes are, if not the tensor's own type.
            opaque_tokens: For a page whose inner order only the kernels know, the tokens that it
                holds. `axes` is then "page" or "page head".
        """
        memory = _dlpack.borrow(tensor, "a plane")
        names = axes.split()
        _check_view(memory, names, opaque=bool(opaque_tokens))
        dtype = dtype or _DTYPES.get((memory.type_code, memory.item_bytes))
        if dtype is None:
            raise invalid("a plane's elements have no DType; name one, such as dtype=DType.U8")

        sizes = dict(zip(names, memory.shape, strict=False))
        # An axis of one entry may have any stride, so it gets the default.
        strides = {name: memory.strides[at] for at, name in enumerate(names) if sizes[name] > 1}
        inner_bytes = math.prod(memory.shape[len(names) :]) * memory.item_bytes
        head_size, excess = divmod(inner_bytes, ITEM_BYTES[dtype] * (opaque_tokens or 1))
        if excess:
            raise invalid(
                f"a head's {inner_bytes} bytes are not {opaque_tokens or 1} token(s) of whole "
                f"{dtype} elements"
            )
        return cls(
            dtype,
            head_size=head_size,
            head_count=sizes.get("head", 1),
            group=group,
            opaque=bool(opaque_tokens),
            base=memory.address,
            size_bytes=memory.size_bytes,
            page_stride=strides.get("page", 0),
            token_stride=strides.get("token", 0),
            head_stride=strides.get("head", 0),
            _adopted=_Adopted(memory, sizes["page"], opaque_tokens or sizes.get("token", 1)),
        )

    def on_another_stage(self) -> Self:
        """A plane of this shape that another pipeline stage holds."""
        return type(self)(
            self.dtype,
            head_size=self.head_size,
            head_count=self.head_count,
            group=self.group,
            opaque=self.opaque,
            elsewhere=True,
        )


def _check_view(memory: Borrowed, names: list[str], *, opaque: bool) -> None:
    known = ("page", "head") if opaque else ("page", "token", "head")
    view = f"a plane of shape {memory.shape} with byte strides {memory.strides}"
    if "page" not in names or len(set(names) & set(known)) < len(names):
        raise invalid(f"axes must name page, and only {', '.join(known)}, each once: not {names}")
    if len(names) > len(memory.shape):
        raise invalid(f"{view} does not have the {len(names)} axes {names}")
    if memory.read_only:
        raise invalid("a plane must be writable, since pages are zeroed and received into")
    if 0 in memory.shape:
        raise invalid(f"{view} is empty")
    if any(
        size > 1 and stride <= 0 for size, stride in zip(memory.shape, memory.strides, strict=True)
    ):
        raise invalid(f"{view} is reversed or broadcast; its strides must be positive")
    if not memory.is_contiguous_from(len(names)):
        raise invalid(f"{view} must be contiguous after the axes {names}")
    if opaque and (names[0] != "page" or not memory.is_contiguous_from(1)):
        raise invalid(f"{view} is opaque, so each page must be contiguous")


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    """The planes that share a page table, as in kvsafe_group. Zero is the default.

    Attributes:
        shard_count: For tensor parallelism, the model's KV heads; 1 if every rank holds them all.
        window_tokens: The positions that a token attends to, its own included.
        state: A request has one page, which every step rewrites, as in a recurrent layer.
    """

    shard_count: int = 1
    window_tokens: int = 0
    state: bool = False
    page_count: int = 0
    page_tokens: int = 0
    block_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Layout:
    """The shape of a pool, as in kvsafe_layout. Page counts and sizes default to the tensors'.

    Attributes:
        planes: All of the model's, group 0 first; those of other pipeline stages too.
        block_tokens: The positions under one checksum. Peers whose pages differ must set it alike.
        overlaid: The groups lie in the same memory, and share one set of page numbers.
    """

    planes: Sequence[Plane]
    groups: Sequence[Group] = ()
    _: KW_ONLY
    page_count: int = 0
    page_tokens: int = 0
    block_tokens: int = 0
    tensor_rank: int = 0
    tensor_ranks: int = 1
    overlaid: bool = False

    def planes_of(self, group: int) -> range:
        """The planes of a group that this pipeline stage holds."""
        held = [at for at, it in enumerate(self.planes) if it.group == group and not it.elsewhere]
        return range(held[0], held[-1] + 1) if held else range(0)


def _resolve_group(layout: Layout, index: int, group: Group) -> Group:
    tensors = {
        at: plane._adopted
        for at, plane in enumerate(layout.planes)
        if plane.group == index and plane._adopted
    }
    page_count = group.page_count or layout.page_count
    page_tokens = group.page_tokens or (1 if group.state else layout.page_tokens)
    for at, tensor in tensors.items():
        page_count, page_tokens = page_count or tensor.page_count, page_tokens or tensor.page_tokens
        if tensor.page_tokens != page_tokens:
            raise invalid(
                f"plane {at}'s tensor has pages of {tensor.page_tokens} tokens, but its group's "
                f"have {page_tokens}"
            )
    page_tokens = page_tokens or _DEFAULT_PAGE_TOKENS
    block_tokens = group.block_tokens or (1 if group.state else layout.block_tokens or page_tokens)
    return replace(group, page_count=page_count, page_tokens=page_tokens, block_tokens=block_tokens)


def resolve(layout: Layout) -> Layout:
    """Fills in every group, from its tensors where it does not say."""
    if not layout.planes:
        raise invalid("a layout needs at least one plane")
    group_count = min(max(plane.group for plane in layout.planes) + 1, len(layout.planes))
    groups = layout.groups or [Group()] * group_count
    resolved = tuple(_resolve_group(layout, *each) for each in enumerate(groups))
    return replace(layout, planes=tuple(layout.planes), groups=resolved)


def without_tensors(layout: Layout) -> Layout:
    return replace(layout, planes=tuple(replace(plane, _adopted=None) for plane in layout.planes))


def device_of(layout: Layout, chosen: str | None) -> str:
    """Where a pool of this layout is. A GPU may also be chosen for pinned host memory."""
    devices = {plane._adopted.memory.device for plane in layout.planes if plane._adopted}
    if len(devices) > 1:
        raise invalid(f"the planes are on different devices: {', '.join(sorted(devices))}")
    found = devices.pop() if devices else "cpu"
    if chosen and found not in ("cpu", chosen):
        raise invalid(f"the planes are on {found}, not on {chosen}")
    return chosen or found


def _plane_struct(plane: Plane) -> _abi.Plane:
    return struct(
        _abi.Plane,
        base=plane.base,
        size_bytes=plane.size_bytes,
        page_stride=plane.page_stride,
        token_stride=plane.token_stride,
        head_stride=plane.head_stride,
        dtype=plane.dtype,
        head_count=plane.head_count,
        head_size=plane.head_size,
        group=plane.group,
        flags=plane.opaque * _abi.PLANE_OPAQUE | plane.elsewhere * _abi.PLANE_ELSEWHERE,
    )


def _group_struct(group: Group) -> _abi.Group:
    if group.state and group.page_tokens == group.block_tokens == 1:
        group = replace(group, page_tokens=0, block_tokens=0)  # The library takes that as read.
    return struct(
        _abi.Group,
        page_count=group.page_count,
        window_tokens=group.window_tokens,
        page_tokens=group.page_tokens,
        block_tokens=group.block_tokens,
        shard_count=group.shard_count,
        flags=group.state * _abi.GROUP_STATE,
    )


def layout_struct(layout: Layout) -> _abi.Layout:
    raw = struct(
        _abi.Layout,
        page_count=layout.page_count,
        page_tokens=layout.page_tokens,
        block_tokens=layout.block_tokens,
        tensor_rank=layout.tensor_rank,
        tensor_ranks=None if layout.tensor_ranks == 1 else layout.tensor_ranks,
        flags=layout.overlaid * _abi.LAYOUT_OVERLAID,
    )
    planes, groups = map(_plane_struct, layout.planes), map(_group_struct, layout.groups)
    raw.planes, raw.plane_count, raw.plane_stride = structs(_abi.Plane, list(planes))
    if layout.groups:
        raw.groups, raw.group_count, raw.group_stride = structs(_abi.Group, list(groups))
    return raw
