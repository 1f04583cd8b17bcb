//! How fast a matrix of random numbers is read and written. `files.py` sets CSV against pyarrow.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use formats::{Contents, ReadOptions, read_matrix, write};
use ir::ValueType;
use mdh::Scalar;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use values::Matrix;

const SHAPE: [usize; 2] = [100_000, 20];

fn files(criterion: &mut Criterion) {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let cells = (0..SHAPE[0] * SHAPE[1]).map(|_| Scalar::F64(random.random_range(-1000.0..1000.0)));
    let matrix = Contents::Matrix(Matrix::collect(ValueType::F64, SHAPE, cells).unwrap());
    let folder = tempfile::tempdir().unwrap();
    for format in ["csv", "mtx", "parquet", "arrow", "npy", "dbdf"] {
        let path = folder.path().join("matrix").with_extension(format);
        write(&path, &matrix, false).unwrap();
        let mut group = criterion.benchmark_group(format);
        group.sample_size(10).throughput(Throughput::Bytes(path.metadata().unwrap().len()));
        group.bench_function("read", |bencher| bencher.iter(|| read_matrix(&path, &ReadOptions::default()).unwrap()));
        group.bench_function("write", |bencher| bencher.iter(|| write(&path, &matrix, false).unwrap()));
    }
}

criterion_group!(benches, files);
criterion_main!(benches);
