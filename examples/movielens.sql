-- Retrieve and rank, on GroupLens's ml-latest-small or any folder in its format.
--
--   sqlrec -f examples/movielens.sql --var data=ml-latest-small

-- Each user's last fifth plays the future.
CREATE OR REPLACE TABLE likes AS
SELECT userId, movieId, timestamp,
       percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) > 0.8 AS is_future
FROM '{{data}}/ratings.csv' WHERE rating >= 4;
CREATE OR REPLACE VIEW past AS FROM likes WHERE NOT is_future;

-- What the ranker knows and the first stage does not: how new a film is, and when each user came.
CREATE OR REPLACE TABLE films AS
SELECT movieId, title, genres, try_cast(regexp_extract(title, '\((\d{4})\)\s*$', 1) AS INT) AS year
FROM '{{data}}/movies.csv';
CREATE OR REPLACE TABLE viewers AS
SELECT userId, 1970 + max(timestamp) / 31557600 AS last_seen FROM past GROUP BY userId;

FROM past TO TRAIN TwoTower COLUMN userId FOR user COLUMN movieId FOR item COLUMN timestamp FOR time
INTO retriever;

-- The ranker learns to pick what each user went on to like from the first stage's candidates.
FROM past JOIN viewers USING (userId) JOIN films USING (movieId)
TO TRAIN DeepFM WITH train.negatives = 20, train.negatives_from = retriever
COLUMN last_seen FOR user COLUMN movieId, genres, year FOR item COLUMN timestamp FOR time INTO ranker;

FROM viewers TO RECOMMEND 10 FROM (FROM films) USING retriever THEN ranker INTO recommended;
SELECT rank, title, score FROM recommended WHERE userId = 1 ORDER BY rank;

FROM likes JOIN viewers USING (userId) WHERE is_future
TO EVALUATE retriever, retriever THEN ranker FROM (FROM films) EXCEPT (SELECT userId, movieId FROM past);
