/* What random graphs are made of. A recipe need not always fit: the table of operators refuses
 * what is not valid. It must keep clear of what ONNX leaves undefined, and of what that table
 * allows beyond an opset.
 *
 *   Op(a, name=b)  a node; `name@18=` is only for that opset on, and `outputs=` says how many
 *   a|b            either                    _         an input or attribute that is left out
 *   1~3, 0.5~2.0   a number in that range    + - * /   on integers
 *   [a, b]         a list                    [n: a]    n draws of a, with i counting them
 *   v=a; b         b, with a variable        'text'    a string; int8 and so on are types
 *   {v=a: b, c}    a body with an input that is like a, and two outputs
 *   name(a)        one of the recipes of that name, with a as its x; `any` is any recipe
 *
 *   rank(a), type(a), dims(a), dim(a, axis), at(list, index)
 *   with(a, axis, size)                   the sizes of a, with one of them changed
 *   least(n)                              the least that a size is in any sample
 *   distinct(count, n)                    different numbers below n, in any order
 *   weight(shape, low, high, type)        random; int64 for integer bounds, and else as x
 *   input(shape, low, high, type)         the same, but fed
 *   data(shape, type)                     a value that the graph has, or else a new input
 *   as(constant, type), shaped(constant, shape)
 *
 * The types of x are f, d and h for float32, 64 and 16, l, i and c for int64, 32 and 8, u for uint8
 * and b for bool. Letters before @14 hold from that opset on. A most rank of 0 is any. */
#include "debug/fuzz/draft.h"

#define REAL "fdh"
#define NUMBER "fdhlicu"
#define ARITHMETIC "fdhli cu@14"
#define REDUCED "axes=_|axes|axes|[-1]|[axis], keepdims=_|0|1"
#define SLIDING "kernel_shape=k, strides=_|[s: 1~3]"
#define POOLED "s=rank(x)-2; k=[s: 1|2|2|3|3|4]; q=[s: 0|0~at(k,i)-1]; p=_|[[s: 0~at(k,i)-1], q]; "
/* Before opset 22, a last window that starts in the padding was not defined. */
#define ROUNDED_UP "kernel_shape=k, strides=[s: 1~at(k,i)-at(q,i)], pads=[q, q], ceil_mode=1"
#define AUTO_PAD "auto_pad='SAME_UPPER'|'SAME_LOWER'|'VALID'"
#define FILTERS "s=rank(x)-2; c=dim(x,1); g=1|1|1|c|2; m=g*(1|2|3|(16/g+1)|16); k=[s: 1|2|3|3|5]; "
#define RECURRENT \
    "h=1|3|4|8; n=1|2; b=dim(x,1); w=weight([n, g*h, dim(x,2)], -0.5, 0.5);" \
    "r=weight([n, g*h, h], -0.5, 0.5); o=_|weight([n, 2*g*h]); z=_|data([n, b, h]); "
#define DIRECTION "hidden_size=h, direction=_|'reverse'|'bidirectional', clip=_|_|0.5~3.0"

const recipe recipes[] = {
    /* Parts of others. */
    {"axis", 0, NULL, 1, 0, "0-rank(x)~rank(x)-1"},
    {"axes", 0, NULL, 1, 0, "r=rank(x); n=1~r; a=distinct(n, r); [n: at(a,i)|at(a,i)-r]"},
    {"within", 0, NULL, 0, 0, "r=0~rank(x); [r: dim(x,i-r)|dim(x,i-r)|dim(x,i-r)|1]"},
    {"partner", 0, NULL, 0, 0,
     "data(dims(x))|data(dims(x))|data(within)|weight(within)|weight(within)|weight([])|x|"
     "data([1~3, dims(x)])|data(with(x, axis, 1~4))|(0.0|1.0|2.0)"},
    {"positive", 0, REAL, 0, 0,
     "x|Add(Abs(x), 0.25)|Sigmoid(x)|Add(Mul(x, x), 1.0)|input(dims(x), 0.1, 4.0)"},
    {"divisor", 0, REAL, 0, 0, "positive(partner)|weight(within, 0.5, 3.0)|(1.0|-2.0|3.0)"},
    {"divisor", 0, "licu", 0, 0,
     "weight(within, 1, 5, type(x))|input(within, 1, 5, type(x))|weight([], -4, -2, type(x))"},
    {"unit", 0, REAL, 0, 0, "Mul(Tanh(x), 0.9)|input(dims(x), -0.9, 0.9)"},
    {"truth", 0, NULL, 0, 0, "data(within, bool)|weight(within, 0, 1, bool)|compare(x)|compare(x)"},
    {"indices", 0, NULL, 0, 0,
     "n=least(dim(x,a)); t=int64|int64|int32; weight(s, 0|0-n, n-1, t)|input(s, 0|0-n, n-1, t)"},
    {"channels", 0, REAL, 2, 0, "weight([dim(x,1), [rank(x)-2: 1]])"},
    {"last", 0, REAL, 1, 0, "weight([dim(x,-1)])"},
    {"size", 0, NULL, 1, 0, "Gather(Shape(x), [a])"},
    {"step", 0, REAL, 0, 0, "activation(x)|Neg(x)|Add(x, weight(within))|Mul(x, data(dims(x)))"},
    {"step", 0, "li", 0, 0, "Neg(x)|Add(x, weight(within))|Mul(x, data(dims(x)))"},
    {"step", 0, "cu", 0, 0, "Abs(x)|Sign(x)"},
    {"step", 0, "b", 0, 0, "Not(x)|Xor(x, data(dims(x)))"},

    /* Element by element. */
    {"activation", 8, "fdh lic@14", 0, 0, "Relu(x)"},
    {"activation", 6, REAL, 0, 0, "Sigmoid(x)|Tanh(x)|Relu(x)|LeakyRelu(x, alpha=_|-0.5~1.5)"},
    {"activation", 4, REAL, 0, 0,
     "HardSigmoid(x, alpha=_|0.1~0.6, beta=_|0.0~1.0)|HardSwish(x)|"
     "Gelu(x, approximate=_|'tanh')|Mul(x, Sigmoid(x))"},
    {"activation", 4, "fdh licu@12", 0, 0, "Clip(x, _|0.0|0.0|1.0, _|6.0|0.5~3.0)"},
    {"activation", 3, REAL, 0, 0,
     "Mul(Mul(x, Add(Erf(Div(x, 1.4142135381698608)), 1.0)), 0.5)|"
     "Mul(Mul(x, 0.5), Add(1.0, Erf(Mul(x, 0.7071067690849304))))|"
     "Mul(x, HardSigmoid(x, alpha=0.1666666716337204, beta=0.5))|"
     "Div(Mul(x, Clip(Add(x, 3.0), 0.0, 6.0)), 6.0)|"
     "Mul(Mul(x, 0.5), Add(1.0, Tanh(Mul(Add(x, Mul(Pow(x, 3.0), 0.044715)), 0.7978845608))))"},
    {"map", 8, REAL, 0, 0,
     "Elu(x, alpha=_|0.1~2.0)|Selu(x, alpha=_|0.5~2.0, gamma=_|0.5~2.0)|Celu(x, alpha=_|0.5~2.0)|"
     "Softplus(x)|Softsign(x)|Mish(x)|ThresholdedRelu(x, alpha=_|-1.0~1.0)|"
     "Shrink(x, bias=_|0.0~1.0, lambd=_|0.0~1.5)|PRelu(x, weight(within))"},
    {"map", 10, REAL, 0, 0,
     "Exp(x)|Erf(x)|Sin(x)|Cos(x)|Tan(unit)|Sinh(x)|Cosh(x)|Atan(x)|Asinh(x)|Asin(unit)|Acos(unit)|"
     "Atanh(unit)|Acosh(Add(positive, 1.0))"},
    {"map", 5, REAL, 0, 0, "Log(positive)|Sqrt(positive)|Reciprocal(positive)"},
    {"map", 3, REAL, 0, 0, "Floor(x)|Ceil(x)|Round(x)"},
    {"map", 1, "fd h@20", 0, 0, "IsNaN(x)|IsInf(x, detect_negative=_|0)"},
    {"map", 4, NUMBER, 0, 0, "Abs(x)|Sign(x)"},
    {"map", 2, "fdhlic", 0, 0, "Neg(x)"},
    {"map", 2, NULL, 0, 0, "Identity(x)"},
    {"map", 1, REAL, 0, 0, "Dropout(x, ratio=_|0.5)"},
    {"cast", 6, NULL, 0, 0,
     "Cast(x, to=float32|float32|float32|float16|float64|int64|int32|int8|uint8|bool)"},
    {"cast", 1, NULL, 0, 0, "CastLike(x, data([], float32|float16|int32|int64))"},
    {"binary", 24, ARITHMETIC, 0, 0,
     "y=partner; Add(x, y)|Add(y, x)|Sub(x, y)|Sub(y, x)|Mul(x, y)|Mul(y, x)"},
    {"binary", 5, ARITHMETIC, 0, 0, "Div(x, divisor)"},
    {"binary", 4, "fdh licu@12", 0, 0,
     "Max(x, partner, _|partner)|Min(x, partner, _|partner)|Max(x)|Min(partner, x)"},
    {"binary", 2, REAL, 0, 0, "Sum(x, partner, _|partner)|Mean(x, partner, _|partner)|Sum(x)"},
    {"binary", 3, REAL, 0, 0,
     "Pow(x, 2.0|3.0|1.0|0.0)|Pow(positive, 0.5|-1.0|-0.5|weight(within)|data(dims(x)))"},
    {"binary", 1, "fdhli@12", 0, 0, "Pow(x, weight(within, 0, 3, int64|int32))"},
    {"binary", 1, NUMBER, 0, 0, "Mod(x, divisor, fmod=1)"},
    {"binary", 1, "licu", 0, 0, "Mod(x, divisor)"},
    {"binary", 2, "licu", 0, 0,
     "BitwiseAnd(x, partner)|BitwiseOr(x, partner)|BitwiseXor(x, partner)|BitwiseNot(x)"},
    {"binary", 1, "u", 0, 0, "BitShift(x, weight(within, 0, 7, uint8), direction='LEFT'|'RIGHT')"},
    {"compare", 4, NUMBER, 0, 0,
     "y=partner; Equal(x, y)|Less(x, y)|Greater(x, y)|LessOrEqual(x, y)|GreaterOrEqual(x, y)"},
    {"compare", 4, "b", 0, 0, "y=partner; Not(x)|And(x, y)|Or(x, y)|Xor(x, y)|Equal(x, y)"},
    {"select", 5, NULL, 0, 0, "y=partner; Where(truth, x, y)|Where(truth, y, x)"},
    {"select", 3, "b", 0, 0, "Where(x, data(dims(x), float32), weight(within, -2, 2, float32))"},

    /* Moving elements. */
    {"move", 8, NULL, 1, 0,
     "Transpose(x, perm=_|distinct(rank(x), rank(x))|distinct(rank(x), rank(x)))"},
    {"move", 8, NULL, 1, 0,
     "n=0~rank(x)-1; k=[n: 0|dim(x,i)]; f=1|2|3|4;"
     "Reshape(x, [k, -1]|[k, f, -1]|[k, -1, f]|[-1, dim(x,-1)]|dims(x), allowzero@14=_|_|_|1)"},
    {"move", 2, NULL, 0, 0, "Flatten(x, axis=0-rank(x)~rank(x))"},
    {"move", 3, NULL, 0, 0, "r=rank(x); Unsqueeze(x, axes=[-1-r~r]|distinct(2, r+2))"},
    {"move", 5, NULL, 1, 0, "Squeeze(x, axes=_|[axis]|[axis]|axes)"},
    {"move", 6, NULL, 1, 0,
     "a=axis; y=data(with(x, a, 1~5))|weight(with(x, a, 0~3))|x|step;"
     "Concat(x, y, _|data(dims(x)), axis=a)|Concat(y, x, axis=a)|Concat(x, axis=a)"},
    {"move", 4, NULL, 1, 0,
     "a=axis; n=dim(x,a); k=1~n-1; Split(x, split=[k, n-k], axis=a, outputs=2)|"
     "Split(x, split=[1, k-1, n-k], axis=a, outputs=3)|"
     "(k=2~3; j=k~n; Split(x, axis=a, num_outputs@18=k, outputs=k))"},
    {"move", 8, NULL, 1, 0,
     "a=axes|[axis]; n=dim(a,0); Slice(x, [n: 0|1|-3~3], [n: -1|2|3|5|9223372036854775807], a,"
     " _|[n: 1|1|2|3])|Slice(x, [n: -1|2|100], [n: 0|-4|-9223372036854775807], a, [n: -1|-2])"},
    {"move", 3, NULL, 0, 0, "Expand(x, [2, dims(x)]|within|with(x, axis, 3)|[1~3, [rank(x): 1]])"},
    {"move", 2, NULL, 1, 0, "Tile(x, [rank(x): 1|1|2|3])"},
    {"move", 5, "fdhlicu b@13", 1, 0,
     "r=rank(x); Pad(x, [2*r: 0|0|1|2], _|0.0|1.5)|Pad(x, [2*r: 0|0|0|1|-1])|"
     "Pad(x, [[r: 0|0~dim(x,i)-1], [r: 0|0~dim(x,i)-1]], mode='reflect'|'edge')"},
    {"move", 1, "fdhlicub@19", 1, 0,
     "a=axis; Pad(x, [2: 0~dim(x,a)], _, [a], mode='wrap'|'constant'|'edge')"},
    {"move", 1, NULL, 1, 0, "CenterCropPad(x, [1~9], axes=[axis])"},
    {"move", 2, NULL, 2, 0, "Trilu(x, _|-3~3, upper=_|0|1)"},
    {"move", 4, NULL, 4, 4,
     "DepthToSpace(x, blocksize=2, mode=_|'CRD')|SpaceToDepth(x, blocksize=2|3)"},
    {"move", 1, NULL, 2, 0,
     "b=0|1; ReverseSequence(x, weight([dim(x,b)], 1, least(dim(x,1-b))), batch_axis=b, "
     "time_axis=1-b)"},
    {"move", 1, "fdhlib", 2, 2, "EyeLike(x, k=_|-2~2, dtype=_|float32)"},
    {"gather", 6, NULL, 1, 0, "a=axis; s=[]|[1~5]|[1~3, 1~3]; Gather(x, indices, axis=a)"},
    {"gather", 2, NULL, 1, 0, "a=axis; s=with(x, a, 1~4); GatherElements(x, indices, axis=a)"},
    {"gather", 2, NULL, 1, 0,
     "n=least(dim(x,0)); GatherND(x, weight([1~3, 1], 0-n, n-1)|weight([2, 2], 0, 0|1))"},
    {"gather", 1, "fdhlicub@12", 2, 0,
     "GatherND(x, input([dim(x,0), 1~2, 1], 0, least(dim(x,1))-1), batch_dims=1)"},
    {"scatter", 2, NULL, 1, 0,
     "a=axis; s=with(x, a, 1); ScatterElements(x, indices, data(s), axis=a)"},
    {"scatter", 1, "fdli@18", 1, 0,
     "a=axis; s=with(x, a, 1~4);"
     "ScatterElements(x, indices, data(s), axis=a, reduction='add'|'mul'|'max'|'min')"},
    {"scatter", 2, NULL, 1, 0,
     "n=least(dim(x,0)); k=1|1~n; ScatterND(x, shaped(distinct(k, n), [k, 1]), data(with(x, 0, "
     "k)))"},
    {"scatter", 1, "fdli@18", 1, 0,
     "ScatterND(x, weight([3, 1], 0, least(dim(x,0))-1), data(with(x, 0, 3)),"
     " reduction='add'|'mul'|'max'|'min')"},
    {"scatter", 1, "li", 1, 3, "OneHot(x, 1~12, as([0, 1]|[-1, 2], float32|int64), axis=_|0|-1)"},
    {"choose", 3, NUMBER, 1, 0, "a=axis; TopK(x, [1~dim(x,a)], axis=a, largest=_|0, outputs=2)"},
    {"choose", 1, NULL, 1, 0, "NonZero(x)"},
    {"choose", 1, NULL, 1, 0, "a=axis; Compress(x, data([dim(x,a)], bool), axis=a)"},
    {"choose", 1, "flic", 1, 0, "Unique(x, axis=_|_|axis, sorted=_|0, outputs=1|4)"},
    {"sequence", 1, NULL, 1, 0,
     "a=axis; s=SplitToSequence(x, axis=a)|SequenceConstruct(x, data(dims(x)));"
     "s=s|SequenceInsert(s, x, _|0)|SequenceErase(s, _|0);"
     "ConcatFromSequence(s, axis=a, new_axis=_|1)|SequenceAt(s, 0|-1)|SequenceLength(s)"},

    /* Sizes as values. Inference takes it that one which Reshape is given is not 0, which copies.
     */
    {"sizes", 2, NULL, 0, 0, "Shape(x, start@15=_|-2~2, end@15=_|-1|3)|Size(x)"},
    {"sizes", 4, NULL, 1, 0,
     "a=axis; n=1~dim(x,a); Reshape(x, Concat([-1], size, axis=0)|Concat(size, [-1], "
     "axis=0)|Shape(x))"},
    {"sizes", 2, NULL, 1, 0,
     "a=axis; Slice(x, [0], Div(Add(size, 1), 2)|Sub(size, 1), [a])|"
     "Slice(x, Div(size, 2), Mul(size, 2), [a])"},
    {"sizes", 2, NULL, 1, 0,
     "y=ConstantOfShape(Shape(x), value=weight([1]))|Expand(weight(within), Shape(x));"
     "Concat(x, y, axis=axis)|Where(truth, x, y)"},
    {"sizes", 2, "fdli", 1, 0,
     "a=-1; n=Gather(Shape(x), a); Mul(x, Cast(n, to=type(x)))|"
     "Add(x, Cast(Range(0, n, 1)|Range(n, 0, -1), to=type(x)))|"
     "Add(x, Cast(Cast(Mul(Cast(size, to=float32), as(0.75, float32)), to=int64), to=type(x)))"},

    /* Reductions and norms. */
    {"reduce", 7, REAL, 1, 0,
     "ReduceMean(x, " REDUCED ")|ReduceMean(x, " REDUCED ")|ReduceL2(x, " REDUCED ")|"
     "ReduceLogSumExp(x, " REDUCED ")|ReduceLogSum(positive, " REDUCED ")"},
    {"reduce", 7, "fdhli", 1, 0,
     "ReduceSum(x, " REDUCED ")|ReduceSum(x, " REDUCED ", noop_with_empty_axes@13=1)|"
     "ReduceProd(x, " REDUCED ")|ReduceL1(x, " REDUCED ")|ReduceSumSquare(x, " REDUCED ")"},
    {"reduce", 5, "fdhli cu@12 b@20", 1, 0, "ReduceMax(x, " REDUCED ")|ReduceMin(x, " REDUCED ")"},
    {"reduce", 3, NUMBER, 1, 0,
     "ArgMax(x, axis=_|axis, keepdims=_|0, select_last_index@12=_|1)|"
     "ArgMin(x, axis=_|axis, keepdims=_|0, select_last_index@12=_|1)"},
    {"reduce", 2, "fdli h@14", 1, 0, "CumSum(x, axis, exclusive=_|1, reverse=_|1)"},
    {"norm", 7, REAL, 1, 0,
     "a=_|axis|-1; Softmax(x, axis=a)|Softmax(x, axis=a)|LogSoftmax(x, axis=a)|Hardmax(x, axis=a)"},
    {"batch_norm", 4, REAL, 2, 0,
     "c=[dim(x,1)]; BatchNormalization(x, weight(c), weight(c), weight(c), weight(c, 0.25, 2.0),"
     " epsilon=_|0.001)"},
    {"norm", 2, REAL, 3, 0,
     "c=[dim(x,1)]; InstanceNormalization(x, weight(c), weight(c), epsilon=_|0.01)"},
    {"norm", 1, "fh", 4, 4, "LRN(x, size=1|3|5, alpha=_|0.1, beta=_|0.5, bias=_|2.0)"},
    {"norm", 1, "f", 3, 0, "MeanVarianceNormalization(x, axes=[0, 2, 3]|[0, 2]|[1])"},
    {"norm", 2, "fdh@21", 3, 0,
     "c=[dim(x,1)]; GroupNormalization(x, weight(c), weight(c), num_groups=1|2|dim(x,1))"},
    {"norm", 1, REAL, 1, 0, "LpNormalization(x, axis=_|axis, p=_|1)"},
    {"layer_norm", 6, "fdh@17", 1, 0,
     "n=1|1|1~rank(x); s=[n: dim(x,i-n)]; e=_|0.001;"
     "LayerNormalization(x, weight(s), _|weight(s), axis=0-n, epsilon=e)|"
     "RMSNormalization(x, weight(s), axis=0-n, epsilon=e)"},
    {"layer_norm", 3, REAL, 1, 0,
     "d=Sub(x, ReduceMean(x, axes=[-1]))|x;"
     "y=Div(d, Sqrt(Add(ReduceMean(Pow(d, 2.0)|Mul(d, d), axes=[-1]), 0.00001|0.01)));"
     "y|Mul(y, last)|Add(Mul(y, last), last)"},

    /* Products. */
    {"linear", 8, "fdhli", 1, 0, "MatMul(x, weight([dim(x,-1), 1|3|8|16|17|48|48|130]))"},
    {"linear", 5, REAL, 2, 2,
     "t=0|1; u=0|1; k=dim(x,1-t); n=1|3|8|16|33; s=[(1-u)*k+u*n, u*k+(1-u)*n];"
     "Gemm(x, weight(s)|weight(s)|data(s), _|weight([n]|[n]|[1, n]|[]|[dim(x,t), 1]),"
     " alpha=_|_|0.5~2.0, beta=_|_|-1.0~2.0, transA=t, transB=u)"},
    {"product", 6, "fdhli", 1, 0,
     "k=dim(x,-1); b=[rank(x)-2: dim(x,i)|dim(x,i)|1];"
     "MatMul(x, data([b, k, 1~9]|[k]|[2, b, k, 4])|weight([b, k, 1~9]|[k]))|"
     "MatMul(weight([1~9, dim(x,-2)]), x)|MatMul(x, Transpose(x, perm=[[rank(x)-2: i], rank(x)-1, "
     "rank(x)-2]))"},
    {"product", 2, REAL, 2, 2,
     "Einsum(x, equation='ij->ji'|'ij->i'|'ij->')|"
     "Einsum(x, data(dims(x)), equation='ij,ij->i'|'ij,kj->ik'|'ij,ik')"},
    {"product", 1, REAL, 3, 0,
     "Einsum(x, data(dims(x)), equation='...ij,...kj->...ik'|'bij,bik->bkj'|'...i,...i->...')"},
    {"product", 1, "f", 0, 0, "n=1~3; Det(data([n, n]|[2, n, n]))"},
    {"conv", 8, REAL, 3, 5,
     FILTERS "Conv(x, weight([m, c/g, k], -0.5, 0.5), _|weight([m]), group=g, kernel_shape=_|k,"
             " strides=_|[s: 1~3], dilations=_|_|[s: 1~2], pads=_|[2*s: 0~2])"},
    {"conv", 2, REAL, 3, 5,
     FILTERS
     "Conv(x, weight([m, c/g, k], -0.5, 0.5)|data([m, c/g, k]), _|data([m]), group=g, " SLIDING
     ", " AUTO_PAD ")"},
    {"conv", 6, REAL, 4, 4,
     "m=4|8|16|24|32|32|72; k=1|3|3; s=1|1|2; Conv(x, weight([m, dim(x,1), k, k], -0.5, 0.5), "
     "_|weight([m]),"
     " strides=[s, s], pads=[4: k/2])"},
    {"conv", 3, REAL, 3, 5,
     FILTERS "t=[s: 1~3]; ConvTranspose(x, weight([c, m/g, k], -0.5, 0.5), _|weight([m]), group=g, "
             "strides=t,"
             " dilations=_|_|[s: 1~2], pads=_|[2*s: 0~1], output_padding=_|[s: 0~at(t,i)-1])"},
    {"pool", 4, "fdh cu@12", 3, 5,
     POOLED "MaxPool(x, " SLIDING
            ", pads=p, ceil_mode@22=_|1, dilations=_|_|[s: 1~2], outputs=1|1|1|2)|"
            "MaxPool(x, " ROUNDED_UP ")|"
            "MaxPool(x, " SLIDING ", " AUTO_PAD ")"},
    {"pool", 4, REAL, 3, 5,
     POOLED "AveragePool(x, " SLIDING ", pads=p, ceil_mode@22=_|1, count_include_pad=_|1,"
            " dilations@19=_|_|[s: 1~2])|AveragePool(x, " ROUNDED_UP ", count_include_pad=_|1)|"
            "AveragePool(x, " SLIDING ", count_include_pad=_|1, " AUTO_PAD ")"},
    {"pool", 1, REAL, 3, 5, POOLED "LpPool(x, " SLIDING ", pads=p, p=_|1|3)"},
    {"pool", 3, REAL, 3, 5,
     "GlobalAveragePool(x)|GlobalAveragePool(x)|GlobalMaxPool(x)|GlobalLpPool(x, p=_|1)"},
    {"resize", 5, "fh", 4, 4,
     "c=_|'asymmetric'|'align_corners'|'pytorch_half_pixel'; m=_|'linear'|'linear'|'cubic';"
     "e=weight([0], 0.0, 1.0, float32); Resize(x, e, [1.0, 1.0, [2: 0.5|1.0|2.0|2.0|4.0]], mode=m,"
     " coordinate_transformation_mode=c, nearest_mode=_|'floor'|'ceil'|'round_prefer_ceil')|"
     "Resize(x, e, e, [dim(x,0), dim(x,1), 2~9, 2~9], mode='linear'|'cubic',"
     " coordinate_transformation_mode=c, cubic_coeff_a=_|-0.5)"},
    {"resize", 1, "f", 4, 4,
     "GridSample(x, input([dim(x,0), 1~4, 1~4, 2], -1.25, 1.25), align_corners=_|1,"
     " padding_mode=_|'border'|'reflection')"},
    {"recurrent", 1, "f", 3, 3,
     "g=1; " RECURRENT "RNN(x, w, r, o, _, z, " DIRECTION ", outputs=1|2)"},
    {"recurrent", 1, "f", 3, 3,
     "g=3; " RECURRENT "GRU(x, w, r, o, _, z, " DIRECTION
     ", linear_before_reset=_|1, outputs=1|2)"},
    {"recurrent", 1, "f", 3, 3,
     "g=4; " RECURRENT "LSTM(x, w, r, o, _, z, _|data([n, b, h]), " DIRECTION ", outputs=1|3)"},
    {"loss", 1, "f", 2, 0,
     "t=input([dim(x,0), [rank(x)-2: dim(x,i+2)]], 0, least(dim(x,1))-1); w=_|weight([dim(x,1)], "
     "0.5, 2.0);"
     "r=_|'sum'|'none'; SoftmaxCrossEntropyLoss(x, t, w, reduction=r)|"
     "NegativeLogLikelihoodLoss(x, t, w, reduction=r)"},

    /* Quantizing. */
    {"quantize", 3, "f", 0, 0,
     "s=0.02~0.2; z=_|weight([], 100, 150, uint8)|weight([], -5, 5, int8)|as(0, int8);"
     "DequantizeLinear(QuantizeLinear(x, s, z), s, z)"},
    {"quantize", 1, "f@13", 1, 0,
     "a=axis; s=weight([dim(x,a)], 0.02, 0.2); z=weight(dims(s), -5, 5, int8);"
     "DequantizeLinear(QuantizeLinear(x, s, z, axis=a), s, z, axis=a)"},
    {"quantize", 1, "f", 1, 0, "DynamicQuantizeLinear(Sub(x, 0.013), outputs=3)"},
    {"quantize", 2, "u", 2, 0,
     "w=weight([dim(x,-1), 1~9], 0, 9, uint8|int8); z=weight([], 0, 3, type(w)); y=weight([], 0, "
     "9, uint8);"
     "MatMulInteger(x, w, _|y, _|z)|"
     "QLinearMatMul(x, as(0.1~0.3, float32), y, w, as(0.1, float32), z, as(0.05~0.5, float32), y)"},
    {"quantize", 2, "u", 4, 4,
     "w=weight([1~8, dim(x,1), 1|3, 1|3], 0, 9, uint8); y=weight([], 0, 9, uint8); p=_|[4: 1];"
     "ConvInteger(x, w, _|y, pads=p)|QLinearConv(x, 0.1~0.3, y, w, 0.1, y, 0.05~0.5, y, pads=p)"},

    /* What runtimes fuse. */
    {"finish", 0, REAL, 0, 0,
     "y=x|Add(x, data(dims(x)))|Add(data(dims(x)), x); y|activation(y)|activation(y)"},
    {"fused", 12, REAL, 3, 5,
     "y=conv(x)|conv(x)|conv(x)|conv(Pad(x, [0, 0, [rank(x)-2: 0~1], 0, 0, [rank(x)-2: 0~1]]));"
     "y=finish(y|batch_norm(y)|batch_norm(y)|Mul(y, channels(y))|Add(y, channels(y)));"
     "y|y|pool(y)|finish(conv(y))"},
    {"fused", 8, REAL, 2, 0,
     "y=linear(x); finish(y|Add(y, last(y))|Add(last(y), y)|Mul(y, 0.125|last(y))|batch_norm(y))"},
    {"fused", 2, REAL, 2, 0, "layer_norm(Add(x, data(dims(x))|last))"},
    {"heads", 0, REAL, 3, 3,
     "Reshape(MatMul(x, weight([dim(x,2), h*e], -0.5, 0.5)), [0, 0, h, e])"},
    {"attention", 0, REAL, 3, 4,
     "y=x|Mul(x, 0.35)|Div(x, 2.0); m=[dim(x,-2), dim(x,-1)];"
     "y=y|Add(y, data(within(y)))|Add(y, weight(m))|Where(data(m, bool), y, -10000.0);"
     "MatMul(Softmax(y, axis=-1), v)"},
    {"fused", 3, REAL, 3, 3,
     "h=1|2|3; e=4|8|16; p=[0, 2, 1, 3]; v=Transpose(heads, perm=p);"
     "y=attention(MatMul(Transpose(heads, perm=p), Transpose(heads, perm=[0, 2, 3, 1])));"
     "y|Reshape(Transpose(y, perm=p), [0, 0, h*e])"},
    {"fused", 3, REAL, 3, 4,
     "n=1|5|16|19; b=[rank(x)-2: dim(x,i)]; v=data([b, n, 1|8|dim(x,-1)]);"
     "attention(MatMul(x, data([b, dim(x,-1), n])))"},
    {"fused", 6, "fh", 4, 4,
     "k=with(x, 2, 1~9); Attention(x, data(k), data(k), _|data([dim(x,2), at(k,2)]), scale=_|0.3)|"
     "Attention(x, data(dims(x)), x, is_causal=1)"},

    /* Control flow. */
    {"control", 4, "fdhli", 1, 0,
     "a=axis; c=data([], bool)|weight([1], 0, 1, bool)|Greater(size, 2)|Equal(size, 2)|"
     "Greater(ReduceSum(x, keepdims=0), 0.0);"
     "If(c, then_branch={: step(step)|step|Identity(x)}, else_branch={: step|Concat(x, x, "
     "axis=a)})"},
    {"control", 1, NULL, 0, 0,
     "If(data([], bool), then_branch={: Cast(any, to=type(x))}, else_branch={: step})"},
    {"control", 2, REAL, 0, 0,
     "t=as(1, bool); n=1~3|input([], 1, 3);"
     "Loop(n, t, x, body={n=0, c=t, y=x: Identity(c)|Less(n, 1), step(y)|Add(y, x)})|"
     "Loop(n, t, x, outputs=2, body={n=0, c=t, y=x: Identity(c), step(y), Add(y, Cast(n, "
     "to=type(x)))})"},
    {"control", 1, REAL, 2, 0,
     "n=1~dim(x,0); s=data([rank(x)-1: dim(x,i+1)]); Scan(s, x, num_scan_inputs=1, "
     "scan_input_directions=_|[1],"
     " scan_output_axes=_|[1], outputs=2, body={y=s, z=s: step(Add(y, z)), Mul(y, z)})"},
    {0},
};
