-- Retrieve and rank, on GroupLens's ml-latest-small or any folder in its format.
--
--   sqlrec -f examples/movielens.sql --var data=ml-latest-small

-- Each user's last fifth plays the future.
CREATE OR REPLACE TABLE likes AS
SELECT userId, movieId, timestamp,
       percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) > 0.8 AS is_future
FROM '{{data}}/ratings.csv' WHERE rating >= 4;
CREATE OR REPLACE VIEW past AS FROM likes WHERE NOT is_future;

CREATE OR REPLACE TABLE films AS
SELECT movieId, title, try_cast(regexp_extract(title, '\((\d{4})\)\s*$', 1) AS INT) AS year
FROM '{{data}}/movies.csv' ORDER BY movieId;

FROM past TO TRAIN ItemKNN COLUMN userId FOR user COLUMN movieId FOR item COLUMN timestamp FOR time
INTO retriever;

-- The ranker learns to pick what each user went on to like from the first stage's candidates.
-- train.signals gives it counts of each user and film, from before the likes that it learns from.
-- Those are only a few thousand, so its trees are small.
FROM past JOIN films USING (movieId)
TO TRAIN xgboost.gbtree
WITH train.negatives = 50, train.negatives_from = retriever, train.signals = true,
     max_depth = 3, eta = 0.05, min_child_weight = 20, train.num_boost_round = 150
COLUMN year FOR item COLUMN timestamp FOR time INTO ranker;

SELECT DISTINCT userId FROM past
TO RECOMMEND 10 FROM (FROM films) USING retriever THEN ranker INTO recommended;
SELECT rank, title, score FROM recommended WHERE userId = 1 ORDER BY rank;

FROM likes WHERE is_future
TO EVALUATE retriever, retriever THEN ranker FROM (FROM films);
