"""What a kernel is told about its work. All of it is whole numbers, settled while JAX traces.

Every convolution is three steps. It *spreads* each tile of its source into rows of numbers,
multiplies those rows by the weights, and *collects* the products into a tile of its target. The
rows come in *groups*, each with weights of its own. For Winograd a group is a point. Otherwise a
row is the patch that one pixel reads (im2col), and a group is that pixel's place in the tile.

The gradient is the same convolution the other way round: its source is dy, its target is dx, and
its kernel is flipped. The kernel's gradient is the product of the source's rows with what stands
in the target's place, so it reuses them.

No choice here depends on a timing, which would make results differ between runs.
"""

import math
from typing import NamedTuple

from cifar_jax.ops.cpu.winograd import POINTS, best_tile

Pair = tuple[int, int]

# The jobs. PASS is a layer with no convolution, and PACK only makes a kernel ready.
CONVOLVE, DEPTHWISE, PASS, PACK = range(4)
IDENTITY, RELU, SILU, TANH_GELU, GELU = range(5)
ROWS = 6  # of the block of a product that stays in the CPU's registers
SIDE_BY_SIDE = 4  # tiles of a depthwise convolution
LINE = 16  # floats in a cache line
SLICE = 64  # A tile is transformed this many channels at a time, to stay in the fastest cache.


FEW_CHANNELS = 12  # With fewer, Winograd's transforms cost more than they save.
SHORT_SUM = 32  # A product that sums fewer terms than this gains nothing from bfloat16.
CHUNK_FLOATS = 100_000  # The rows of the tiles that are multiplied together about fill a cache.
CHUNK_TILES = 48, 192  # With fewer tiles, reading the weights costs more than multiplying by them.
BLOCK_FLOATS = 1_200_000  # More weights than this are used a block of output channels at a time.
READING_TILES = 12  # Reading weights from memory takes as long as multiplying so many tiles.
PASS_COST = 8  # Outside a product, a number takes about as long as so many multiplications.
THREAD_PRODUCTS = 2_000_000  # Fewer multiplications are not worth waking a thread for.


class Tile(NamedTuple):
    """The CPU's registers, as far as the kernels depend on them."""

    width: int  # floats in a vector
    dot_products: bool = False  # It multiplies pairs of bfloat16 in one instruction.

    @property
    def columns(self) -> int:
        """The width of the block of a product that stays in the registers."""
        return 2 * self.width


class Maps(NamedTuple):
    """The shape of one image's feature maps."""

    height: int
    width: int
    channels: int


class Pool(NamedTuple):
    """A max-pool. With a window of 1 there is none."""

    window: int = 1
    stride: int = 1
    padding: int = 0

    def of(self, maps: Maps) -> Maps:
        """Return the shape of the pooled maps."""
        height, width = ((n + 2 * self.padding - self.window) // self.stride + 1 for n in maps[:2])
        return Maps(height, width, maps.channels)


class Axis(NamedTuple):
    """How the height or the width is cut into tiles."""

    tiles: int
    tile: int  # the target's pixels in each
    window: int  # the source's pixels that each reads
    step: int  # the distance between two windows
    before: int  # the zeros that pad the source's start
    taps: int  # the kernel's size
    reach: int  # the padding, counted in the kernel's taps
    groups: int


class Scratch(NamedTuple):
    """Where each part of a thread's working memory starts, counted in floats."""

    source: int  # the rows of pixels that one line of tiles reads
    target: int  # the rows of pixels that it writes
    partner: int  # the same rows of the map that the kernel's gradient is taken against
    pooled: int  # one row of a pool's gradient
    halfway: int  # a tile that is transformed along one axis
    taps: int  # a few rows of the kernel
    rows: int
    products: int
    partner_rows: int
    pairs: int  # rows that are rounded to bfloat16
    weights: int
    d_weights: int
    size: int


class Plan(NamedTuple):
    """One call of a kernel. A *pitch* is the distance in floats between two rows in memory."""

    job: int
    batch: int
    x: Maps
    y: Maps  # before the pool
    pool: Pool
    pooled: Maps
    activation: int  # of x, as it is loaded
    final_activation: int  # of y, as it is stored
    backward: int  # The source is dy and the target is dx.
    winograd: int
    bfloat16: int
    source: Maps
    target: Maps
    down: Axis
    across: Axis
    strip: int  # the lines of tiles that are stored together, so that a pool finds whole windows
    chunk: int  # the tiles that are multiplied together
    block: int  # the target's channels that are computed together
    parts: int  # The lines of tiles are divided into so many, each with sums of its own.
    threads: int
    source_pitch: int
    target_pitch: int
    row_pitch: int
    product_pitch: int
    weight_pitch: int  # from one group to the next
    scratch: Scratch


class Convolution(NamedTuple):
    """A convolution's geometry."""

    window: Pair
    strides: Pair
    padding: tuple[Pair, Pair]
    outputs: int
    is_depthwise: bool = False  # Each channel has a filter of its own.

    def of(self, maps: Maps) -> Maps:
        """Return the shape of its result."""
        sides = zip(maps[:2], self.padding, self.window, self.strides, strict=True)
        height, width = ((n + sum(pad) - k) // stride + 1 for n, pad, k, stride in sides)
        return Maps(height, width, self.outputs)


class Layer(NamedTuple):
    """An activation, a convolution, another activation and a pool. Each may be left out."""

    batch: int
    x: Maps
    activation: int = IDENTITY
    convolution: Convolution | None = None
    final_activation: int = IDENTITY
    pool: Pool = Pool()

    @property
    def y(self) -> Maps:
        """The shape of the result, before the pool."""
        return self.convolution.of(self.x) if self.convolution else self.x


class Machine(NamedTuple):
    """What the kernels run on."""

    tile: Tile
    threads: int = 1
    precision: str = "float32"  # of the products; `auto` is bfloat16 wherever that is faster
    differentiable: bool = True


def make_plan(
    layer: Layer, machine: Machine, backward: bool = False, kernel_gradient: bool = False
) -> Plan:
    """Return the plan of a layer's forward pass, or with `backward` that of its gradient."""
    convolution, pool, columns = layer.convolution, layer.pool, machine.tile.columns
    job = PASS if convolution is None else DEPTHWISE if convolution.is_depthwise else CONVOLVE
    source, target = (layer.y, layer.x) if backward else (layer.x, layer.y)
    winograd, bfloat16 = _method(layer, machine.precision) if job == CONVOLVE else (False, False)
    if convolution is None:
        down, across = (_pool_axis(side, Pool() if backward else pool) for side in source[:2])
    else:
        tile = _winograd_tile(layer.batch, target, machine, bfloat16) if winograd else (0, 0)
        down, across = (_axis(target[i], convolution, i, backward, tile[i]) for i in (0, 1))
    groups = down.groups * across.groups
    taps = 1 if winograd else math.prod(_ceil(axis.taps, axis.tile) for axis in (down, across))
    terms = taps * source.channels  # in the longest of the groups' rows
    strip = 2 if convolution and pool.window > 1 and not backward and down.tile % 2 else 1

    # Divide the work into blocks of channels, parts of the lines, and chunks of tiles.
    lines, weights = layer.batch * down.tiles, groups * terms * target.channels
    work = lines * across.tiles * (weights if job == CONVOLVE else PASS_COST * groups * terms)
    threads = max(min(machine.threads, work // THREAD_PRODUCTS), 1)
    blocks = _ceil(weights, BLOCK_FLOATS) if job == CONVOLVE else 1
    if job == CONVOLVE and lines * across.tiles < CHUNK_TILES[0] * threads:
        blocks = _round_up(blocks, threads)  # With few tiles, the threads share out the weights.
    block = _round_up(_ceil(target.channels, blocks), columns)
    parts = min(threads // math.gcd(threads, _ceil(target.channels, block)), _ceil(lines, strip))
    tiles = _ceil(lines, parts) * across.tiles
    ideal = max(CHUNK_FLOATS // (groups * (terms + block)), terms // 4 if winograd else 0)
    chunks = _ceil(tiles, min(max(ideal, CHUNK_TILES[0]), CHUNK_TILES[1]))
    chunk = _round_up(_ceil(tiles, chunks), ROWS) if job == CONVOLVE else 0

    wide = _round_up(across.tiles, SIDE_BY_SIDE) if job == DEPTHWISE else across.tiles
    span = max(across.before + source.width, (wide - 1) * across.step + across.window)
    plan = Plan(
        job, layer.batch, layer.x, layer.y, pool, pool.of(layer.y), layer.activation,
        layer.final_activation, backward, winograd, bfloat16, source, target, down, across, strip,
        chunk, block, parts, threads,
        source_pitch=_pitch(span * source.channels),
        target_pitch=_pitch(wide * across.tile * block),
        row_pitch=_pitch(terms + (ROWS if winograd else LINE)),  # A copy may run past the end.
        product_pitch=_pitch(block),
        weight_pitch=_pitch((terms + ROWS) * columns),
        scratch=Scratch(*[0] * len(Scratch._fields)),
    )  # fmt: skip
    return plan._replace(scratch=_scratch(plan, columns, kernel_gradient))


def _method(layer: Layer, precision: str) -> tuple[bool, bool]:
    """Return whether to use Winograd's transforms, and whether to multiply in bfloat16."""
    assert layer.convolution
    window, strides, inputs = layer.convolution.window, layer.convolution.strides, layer.x.channels
    gains = math.prod(window) * inputs >= SHORT_SUM
    winograd = (window, strides) == ((3, 3), (1, 1)) and inputs >= FEW_CHANNELS
    return winograd, precision == "bfloat16" or (precision == "auto" and gains)


def _scratch(plan: Plan, columns: int, kernel_gradient: bool) -> Scratch:
    groups = plan.down.groups * plan.across.groups
    weights = plan.block // columns * groups * plan.weight_pitch if plan.job == CONVOLVE else 0
    products = groups * (plan.chunk * plan.product_pitch + LINE)
    sizes = Scratch(
        source=plan.down.window * plan.source_pitch,
        target=plan.strip * plan.down.tile * plan.target_pitch,
        partner=plan.down.tile * plan.target_pitch * kernel_gradient,
        pooled=plan.pooled.width * plan.pooled.channels,
        halfway=(max(POINTS) + 2) ** 2 * SLICE,
        taps=3 * 3 * LINE * columns,
        rows=groups * (plan.chunk * plan.row_pitch + LINE),
        products=products,
        partner_rows=products * kernel_gradient,
        pairs=plan.chunk * plan.row_pitch * plan.bfloat16,
        weights=weights,
        d_weights=weights * kernel_gradient,
        size=0,
    )
    # Each part is followed by room for a vector that is read or written past its end.
    rooms = [_round_up(size, LINE) + 2 * LINE for size in sizes]
    return Scratch(*(sum(rooms[:number]) for number in range(len(rooms))))


def _winograd_tile(batch: int, target: Maps, machine: Machine, bfloat16: bool) -> Pair:
    """Larger tiles need fewer products but more weights, which is a loss for a single picture."""

    def cost(tile: Pair) -> int:
        tiles = batch * _ceil(target.height, tile[0]) * _ceil(target.width, tile[1])
        return (tile[0] + 2) * (tile[1] + 2) * (_round_up(tiles, ROWS) + READING_TILES)

    sizes = [size for size in POINTS if size < 5 or not bfloat16]
    tiles = [(best_tile(target.height, size), best_tile(target.width, size)) for size in sizes]
    # Training ignores the batch, so that the number of devices does not change the arithmetic.
    return tiles[-1] if machine.differentiable else min(tiles, key=cost)


def _axis(length: int, convolution: Convolution, axis: int, backward: bool, tile: int) -> Axis:
    """`tile` is Winograd's, or 0 for patches."""
    taps, stride = convolution.window[axis], convolution.strides[axis]
    reach = taps - 1 - convolution.padding[axis][0] if backward else convolution.padding[axis][0]
    if tile:
        return Axis(_ceil(length, tile), tile, tile + 2, tile, reach, taps, reach, tile + 2)
    if not backward:
        return Axis(length, 1, taps, stride, reach, taps, reach, 1)
    # Each pixel of dy stands for `stride` pixels of dx, and each of those meets other taps.
    window = (stride + taps - 2 - reach) // stride + reach // stride + 1
    return Axis(_ceil(length, stride), stride, window, 1, reach // stride, taps, reach, stride)


def _pool_axis(length: int, pool: Pool) -> Axis:
    tiles = pool.of(Maps(length, length, 0)).height
    return Axis(tiles, 1, pool.window, pool.stride, pool.padding, 1, 0, 1)


def _ceil(number: int, divisor: int) -> int:
    return -(-number // divisor)


def _round_up(number: int, unit: int) -> int:
    return _ceil(number, unit) * unit


def _pitch(floats: int) -> int:
    """An odd number of cache lines. Rows a power of two apart would evict one another."""
    return (_ceil(floats, LINE) | 1) * LINE
