"""The algorithms of SystemDS that are run. Each case makes its inputs from `n`, and calls the algorithm."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    make: str
    inputs: str
    call: str
    outputs: str
    small: int
    large: int
    tolerance: float = 1e-6
    """Of the largest cell of each output. An algorithm that draws random numbers gives a measure of its quality."""


def features(columns: int | str) -> str:
    return f"X = rand(rows=n, cols={columns}, min=-1, max=1, seed=1)\n"


def regression(columns: int | str) -> str:
    noise = "rand(rows=n, cols=1, min=-0.1, max=0.1, seed=3)"
    return features(columns) + f"w = rand(rows=ncol(X), cols=1, min=-1, max=1, seed=2)\ny = X %*% w + {noise}\n"


def classes(columns: int, count: int) -> str:
    scores = f"X %*% W + rand(rows=n, cols={count}, min=-2, max=2, seed=3)"
    return (
        features(columns)
        + f"W = rand(rows={columns}, cols={count}, min=-1, max=1, seed=2)\ny = rowIndexMax({scores})\n"
    )


def blobs(columns: int, count: int) -> str:
    centres = f"rand(rows={count}, cols={columns}, min=-3, max=3, seed=2)"
    members = f"table(seq(1, n), seq(0, n - 1) %% {count} + 1)"
    return f'X = {members} %*% {centres} + rand(rows=n, cols={columns}, pdf="normal", seed=1)\n'


def graph(degree: float) -> str:
    ends = [f"ceil(rand(rows={degree} * n, cols=1, max=n, seed={seed}))" for seed in (1, 2)]
    return f"G = table({ends[0]}, {ends[1]}, n, n)\n"


BINNED = """X = ceil(rand(rows=n, cols=12, max=10, seed=1))
y = 1 + (X[, 1] + X[, 2] * (X[, 3] > 4) + rand(rows=n, cols=1, max=3, seed=2) > 9) + (X[, 4] > 8)
types = cbind(matrix(1, 1, 12), as.matrix(2))
"""
TREE = "decisionTree(X=X, y=y, ctypes=types, max_depth=8, max_features=1.0, seed=1)"
LOW_RANK = """X = rand(rows=n, cols=4, seed=1) %*% rand(rows=4, cols=n / 2, seed=2)
X = X * (rand(rows=n, cols=n / 2, sparsity=0.2, seed=3) != 0)
"""
GRID = """squares = function(Matrix[Double] X, Matrix[Double] y, Matrix[Double] B) return (Matrix[Double] loss) {
  loss = as.matrix(sum((y - X %*% B)^2))
}
[B, best] = gridSearch(X=X, y=y, train="lm", predict="squares", params=list("reg", "tol"),
  paramValues=list(10^seq(2, -2), 10^seq(-3, -6)), trainArgs=list(X=X, y=y, reg=-1, tol=-1, verbose=FALSE), verbose=FALSE)
best = as.matrix(best)
"""
NETWORK = """source("nn/layers/conv2d_builtin.dml") as conv
source("nn/layers/max_pool2d_builtin.dml") as pool
source("nn/layers/affine.dml") as affine
source("nn/layers/relu.dml") as relu
source("nn/layers/softmax.dml") as softmax
source("nn/layers/cross_entropy_loss.dml") as entropy
source("nn/optim/sgd_nesterov.dml") as nesterov
b1 = matrix(0, 8, 1); b2 = matrix(0, 1, 4)
v1 = nesterov::init(W1); v2 = nesterov::init(W2); u1 = nesterov::init(b1); u2 = nesterov::init(b2)
losses = matrix(0, nrow(X) / 32, 1)
for (i in 1:nrow(losses)) {
  x = X[32 * i - 31:32 * i, ]; y = Y[32 * i - 31:32 * i, ]
  [c, h, w] = conv::forward(x, W1, b1, 1, 28, 28, 5, 5, 1, 1, 2, 2)
  r = relu::forward(c)
  [p, ph, pw] = pool::forward(r, 8, h, w, 2, 2, 2, 2, 0, 0)
  scores = affine::forward(p, W2, b2)
  shares = softmax::forward(scores)
  losses[i] = entropy::forward(shares, y)
  dshares = entropy::backward(shares, y)
  dscores = softmax::backward(dshares, scores)
  [dp, dW2, db2] = affine::backward(dscores, p, W2, b2)
  dr = pool::backward(dp, ph, pw, r, 8, h, w, 2, 2, 2, 2, 0, 0)
  dc = relu::backward(dr, c)
  [dx, dW1, db1] = conv::backward(dc, h, w, x, W1, b1, 1, 28, 28, 5, 5, 1, 1, 2, 2)
  [W1, v1] = nesterov::update(W1, dW1, 0.01, 0.9, v1); [b1, u1] = nesterov::update(b1, db1, 0.01, 0.9, u1)
  [W2, v2] = nesterov::update(W2, dW2, 0.01, 0.9, v2); [b2, u2] = nesterov::update(b2, db2, 0.01, 0.9, u2)
}
"""
IMAGES = """Y = table(seq(1, n), seq(0, n - 1) %% 4 + 1)
X = rand(rows=n, cols=784, seed=1) + Y %*% rand(rows=4, cols=784, max=0.3, seed=2)
W1 = rand(rows=8, cols=25, min=-0.2, max=0.2, seed=3)
W2 = rand(rows=8 * 14 * 14, cols=4, min=-0.03, max=0.03, seed=4)
"""


def repeated(count: int, call: str, output: str) -> str:
    """For what takes less time than making its input. Each round changes a cell, so that none can be left out."""
    return f"total = 0\nfor (round in 1:{count}) {{\n  X[1, 1] = round\n  {call}\n  total = total + sum({output})\n}}\n"


CASES = {
    "lm": Case(regression(500), "X y", "B = lm(X=X, y=y, icpt=2, verbose=FALSE)", "B", 2000, 300_000),
    "lmDS": Case(regression(1000), "X y", "B = lmDS(X=X, y=y, icpt=1, verbose=FALSE)", "B", 1500, 100_000),
    "lmCG": Case(
        regression(200) + "X = X * t(seq(1, 200))",
        "X y",
        "B = lmCG(X=X, y=y, icpt=1, tol=1e-12, maxi=400, verbose=FALSE)",
        "B",
        1000,
        200_000,
        1e-4,
    ),
    "lmPredict": Case(regression(100), "X w", repeated(200, "P = lmPredict(X=X, B=w)", "P"), "P total", 500, 500_000),
    "multiLogReg": Case(
        classes(50, 5), "X y", "B = multiLogReg(X=X, Y=y, tol=1e-9, verbose=FALSE)", "B", 1000, 400_000, 1e-5
    ),
    "multiLogRegPredict": Case(
        classes(50, 10),
        "X W y",
        repeated(30, "[M, P, accuracy] = multiLogRegPredict(X=X, B=W, Y=y)", "P"),
        "M P accuracy",
        500,
        500_000,
    ),
    "l2svm": Case(
        classes(100, 2), "X y", "B = l2svm(X=X, Y=y, intercept=TRUE, epsilon=1e-15)", "B", 1000, 1_000_000, 1e-5
    ),
    "msvm": Case(classes(50, 8), "X y", "B = msvm(X=X, Y=y, intercept=TRUE, epsilon=1e-12)", "B", 1000, 300_000, 1e-4),
    "glm": Case(
        classes(100, 2) + "y = y - 1",
        "X y",
        "B = glm(X=X, Y=y, dfam=2, link=2, icpt=2, reg=0.01, tol=1e-12, verbose=FALSE)",
        "B",
        2000,
        700_000,
        1e-5,
    ),
    "naiveBayes": Case(
        classes(100, 10) + "X = round(3 * abs(X))",
        "X y",
        repeated(30, "[prior, given] = naiveBayes(D=X, C=y, verbose=FALSE)", "given"),
        "prior given",
        500,
        500_000,
    ),
    "kmeans": Case(
        blobs(30, 6),
        "X",
        "[C, Y] = kmeans(X=X, k=6, max_iter=100, seed=1)\nquality = sum((X - table(seq(1, nrow(X)), Y) %*% C)^2)",
        "quality",
        2400,
        200_000,
        0.02,
    ),
    "gmm": Case(
        blobs(10, 4),
        "X",
        "[labels, shares, df, bic, mu, precision, weight] = gmm(X=X, n_components=4, seed=1)",
        "df bic",
        1200,
        600_000,
        0.01,
    ),
    "dbscan": Case(blobs(3, 5), "X", "[members, model] = dbscan(X=X, eps=0.6, minPts=5)", "members model", 500, 12_000),
    "pca": Case(
        regression(400) + "X = X + y %*% t(w) / 20",
        "X",
        "[reduced, components, centres, scales] = pca(X=X, K=5)\nreduced = abs(reduced); components = abs(components)",
        "reduced components centres scales",
        1000,
        300_000,
    ),
    "alsCG": Case(
        LOW_RANK,
        "X",
        "[U, V] = alsCG(X=X, rank=4, maxi=20, verbose=FALSE)\nquality = 1 - sum((X != 0) * (U %*% V - X)^2) / sum(X^2)",
        "quality",
        300,
        6000,
        0.01,
    ),
    "pnmf": Case(
        LOW_RANK,
        "X",
        "[W, H] = pnmf(X=X, rnk=8, maxi=50, verbose=FALSE, seed=1)\nquality = sum(W %*% H) - sum(X * log(W %*% H + 1e-8))",
        "quality",
        300,
        8500,
        0.01,
    ),
    "components": Case(
        graph(0.7) + "G = (G + t(G)) != 0", "G", "C = components(G=G, verbose=FALSE)", "C", 1000, 1_000_000
    ),
    "pageRank": Case(
        graph(8) + "G = G / max(colSums(G), 1); p = matrix(1 / n, n, 1); u = t(p)",
        "G p u",
        "P = pageRank(G=G, p=p, u=u, max_iter=100)",
        "P",
        1000,
        1_000_000,
    ),
    "shortestPath": Case(graph(4), "G", "C = shortestPath(G=G, sourceNode=1)", "C", 1000, 7000),
    "decisionTree": Case(BINNED, "X y types", f"M = {TREE}", "M", 1000, 55_000),
    "decisionTreePredict": Case(
        BINNED + f"M = {TREE.replace('X=X, y=y', 'X=X[1:1000, ], y=y[1:1000, ]')}",
        "X types M",
        'P = decisionTreePredict(X=X, ctypes=types, M=M); Q = decisionTreePredict(X=X, ctypes=types, M=M, strategy="GEMM")',
        "P Q",
        1000,
        1_500_000,
    ),
    "randomForest": Case(
        BINNED,
        "X y types",
        "M = randomForest(X=X, y=y, ctypes=types, num_trees=8, sample_frac=0.5, max_depth=8, max_features=0.8, seed=1)\n"
        "quality = mean(randomForestPredict(X=X, ctypes=types, M=M) == y)",
        "quality",
        2000,
        20_000,
        0.05,
    ),
    "knnbf": Case(
        features(30) + "T = rand(rows=n / 100, cols=30, seed=2)",
        "X T",
        "N = knnbf(X=X, T=T, k_value=5)",
        "N",
        2000,
        50_000,
    ),
    "scale": Case(
        features(100), "X", repeated(15, "[Y, centres, scales] = scale(X=X)", "Y^2"), "Y centres scales", 300, 500_000
    ),
    "imputeByMean": Case(
        features(50) + "X = replace(target=round(5 * X), pattern=5, replacement=NaN) + 6; mask = t(seq(1, 50) > 45)",
        "X mask",
        "[Y, imputed] = imputeByMean(X=X, mask=mask)",
        "Y imputed",
        500,
        1_000_000,
    ),
    "winsorize": Case(
        features(40), "X", "[Y, low, high] = winsorize(X=X, verbose=FALSE)", "Y low high", 500, 1_000_000
    ),
    "confusionMatrix": Case(
        "X = ceil(rand(rows=n, cols=1, max=30, seed=1)); Y = ceil(rand(rows=n, cols=1, max=30, seed=2))",
        "X Y",
        repeated(30, "[counts, shares] = confusionMatrix(P=X, Y=Y)", "shares"),
        "counts shares",
        1000,
        10_000_000,
    ),
    "auc": Case(
        "P = rand(rows=n, cols=1, seed=1); Y = P + rand(rows=n, cols=1, seed=2) > 1; P = round(P * 1e5) + 1",
        "P Y",
        "area = auc(Y=Y, P=P)",
        "area",
        2000,
        20_000_000,
    ),
    "cvlm": Case(regression(200), "X y", "[P, B] = cvlm(X=X, y=y, k=10)", "P B", 1000, 130_000),
    "gridSearch": Case(regression(150), "X y", GRID, "B", 500, 160_000),
    "network": Case(IMAGES, "X Y W1 W2", NETWORK, "losses W1 W2 b1", 640, 16_000),
}
