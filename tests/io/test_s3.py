"""URIs, against an S3 server that rclone runs on the loopback address."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pandas as pd
import pytest
from conftest import ROOT

import penchant as pc
from penchant.cli import main

RCLONE = shutil.which("rclone", path=ROOT / "build/tools/bin") or shutil.which("rclone")
SECRET = "not-a-real-secret"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The folder that is served as s3://shop."""
    if (
        not RCLONE
        or subprocess.run([RCLONE, "serve", "s3", "--help"], capture_output=True).stdout.count(b"auth-key") < 1
    ):
        pytest.skip("needs rclone 1.65 or later")
    root = tmp_path_factory.mktemp("s3")
    (root / "shop").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    flags = f"--addr {address[0]}:{address[1]} --auth-key tests,{SECRET} --dir-cache-time 0 --config= -q"
    with (
        subprocess.Popen([RCLONE, "serve", "s3", root, *flags.split()]) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("AWS_ENDPOINT_URL_S3", f"http://{address[0]}:{address[1]}")
            patch.setenv("AWS_ENDPOINT_URL", f"http://{address[0]}:{address[1]}")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
            patch.setenv("AWS_ACCESS_KEY_ID", "tests")
            patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(address):
                    break
                time.sleep(0.05)
            assert server.poll() is None
            yield root / "shop"
        finally:
            server.kill()


def rows_of(source):
    return sorted(pc.read(source).to_frame().to_numpy().tolist())


def test_files_folders_and_patterns(bucket, ratings, tmp_path):
    frame = ratings.assign(date=pd.Series(["2024-01-31", "2024-02-01"]).take(ratings.index % 2).to_numpy())
    frame.to_parquet(bucket / "log", partition_cols=["date"])
    (bucket / "log/_SUCCESS").touch()
    frame.to_csv(bucket / "all.csv.gz", index=False)
    for uri in ("s3://shop/log", "s3://shop/log/", "s3://shop/log/*/*.parquet", "s3://shop/all.csv.gz"):
        assert rows_of(uri) == rows_of(frame)
    assert main(["train", "s3://shop/log", "-m", "popular", "-o", str(tmp_path / "m")]) == 0
    assert pc.load(tmp_path / "m").update("s3://shop/all.csv.gz").last_update["skipped"] == len(frame)


def test_errors_name_the_file_and_no_password(bucket):
    with pytest.raises(pc.DataError, match=r"There is no file s3://shop/none\.csv\."):
        pc.read(f"s3://tests:{SECRET}@shop/none.csv")
    with pytest.raises(pc.DataError, match=r"Cannot read s3://shop/all\.csv") as caught:
        pc.read("s3://tests:mistyped@shop/all.csv")
    assert "mistyped" not in str(caught.value)
