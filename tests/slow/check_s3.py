"""`s3://` paths, on a local server. It needs a library that was built with `FEATURES=s3`."""

import mxnet as mx
import numpy as np
import pytest
from moto.server import ThreadedMotoServer


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    import boto3

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    for name, value in {"S3_ENDPOINT": endpoint, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint)
    client.create_bucket(Bucket="models")
    yield client
    server.stop()


@pytest.mark.parametrize("size", [3, 9_000_000])
def test_a_checkpoint_has_the_bytes_of_a_local_one(bucket, tmp_path, size):
    net, weights = mx.sym.relu(mx.sym.var("x")), {"w": mx.nd.random.uniform(shape=size)}
    for prefix in ["s3://models/run/net", str(tmp_path / "net")]:
        mx.model.save_checkpoint(prefix, 1, net, weights, {})
    stored = bucket.get_object(Bucket="models", Key="run/net-0001.params")["Body"].read()
    assert stored == (tmp_path / "net-0001.params").read_bytes()
    loaded, arguments, _ = mx.model.load_checkpoint("s3://models/run/net", 1)
    assert loaded.tojson() == net.tojson() and np.array_equal(arguments["w"].asnumpy(), weights["w"].asnumpy())


def test_records_are_written_read_and_sought():
    records, places = [bytes([index]) * 300_000 for index in range(5)], []
    writer = mx.recordio.MXRecordIO("s3://models/data.rec", "w")
    for record in records:
        places.append(mx.recordio.MXIndexedRecordIO.tell(writer))
        writer.write(record)
    writer.close()
    reader = mx.recordio.MXRecordIO("s3://models/data.rec", "r")
    assert list(iter(reader.read, None)) == records
    mx.base.check_call(mx.base._LIB.MXRecordIOReaderSeek(reader.handle, places[1]))
    assert reader.read() == records[1]


def test_an_iterator_reads_all_objects_under_a_prefix(bucket):
    for marker in ["rows/", "rows/inner/", "rows/other_$folder$"]:
        bucket.put_object(Bucket="models", Key=marker, Body=b"")
    bucket.put_object(Bucket="models", Key="rows/a.csv", Body=b"1,2\n")
    bucket.put_object(Bucket="models", Key="rows/b.csv", Body=b"3,4\n")
    for path in ["s3://models/rows", "s3://models/rows/", "s3://models/rows/.*csv"]:
        batch = next(mx.io.CSVIter(data_csv=path, data_shape=2, batch_size=2))
        assert batch.data[0].asnumpy().tolist() == [[1, 2], [3, 4]]


def test_a_failed_upload_leaves_only_whole_records(bucket):
    writer, written = mx.recordio.MXRecordIO("s3://later/data.rec", "w"), []
    for index in range(7):
        record = bytes([index]) * 7_000_000
        if index == 3:
            with pytest.raises(mx.MXNetError, match="cannot write"):
                writer.write(record)
            bucket.create_bucket(Bucket="later")
        else:
            writer.write(record)
            written.append(record)
    writer.close()
    assert list(iter(mx.recordio.MXRecordIO("s3://later/data.rec", "r").read, None)) == written


def test_errors_name_the_object(monkeypatch):
    with pytest.raises(mx.MXNetError, match="s3://models/absent.*not found"):
        mx.nd.load("s3://models/absent")
    with pytest.raises(mx.MXNetError, match="cannot write s3://nowhere/w"):
        mx.nd.save("s3://nowhere/w", [mx.nd.ones(1)])
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(mx.MXNetError, match="AWS_ACCESS_KEY_ID"):
        mx.nd.load("s3://models/absent")
