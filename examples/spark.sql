-- A nightly job on Spark: sqlrec -d spark://local -f examples/spark.sql
DROP TABLE IF EXISTS clicks;
CREATE TABLE clicks USING PARQUET AS
SELECT
    user_id, item_id, day,
    array('genre ' || item_id % 4, 'studio ' || item_id % 7) AS tags,
    pmod(xxhash64('click', id), 100) < if(user_id % 4 = item_id % 4, 60, 8) AS clicked
FROM (
    SELECT
        id,
        pmod(xxhash64('user', id), 300) AS user_id,
        pmod(xxhash64('item', id), 500) AS item_id,
        date_add(DATE '2026-03-01', int(id DIV 4000)) AS day
    FROM range(60000)
);

-- Spark writes the stage, arrays and all. The worker trains on that.
SELECT user_id, item_id, tags, clicked FROM clicks WHERE day < '2026-03-14'
TO TRAIN DeepFM LABEL clicked INTO ctr;

-- Spark's executors score. Only the partitions of these two days are overwritten, so the
-- statement is safe to run again, and costs no more as the table grows.
CREATE TABLE IF NOT EXISTS scores (
    user_id BIGINT, item_id BIGINT, tags ARRAY<STRING>, clicked BOOLEAN, p DOUBLE, day DATE
) USING PARQUET PARTITIONED BY (day);

SELECT * FROM clicks WHERE day >= '2026-03-14'
TO PREDICT scores.p WITH predict.partition_by = day USING ctr;

SELECT user_id, item_id, day FROM clicks WHERE clicked
TO TRAIN Recommender WITH train.seconds = 20
COLUMN user_id FOR user COLUMN item_id FOR item COLUMN day FOR time
INTO rec;

-- So few users would make one task. num_workers spreads them over two.
SELECT user_id FROM clicks
TO RECOMMEND 5 WITH predict.num_workers = 2 USING rec INTO suggestions;

SHOW PARTITIONS scores;
