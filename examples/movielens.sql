-- Retrieve and rank, on GroupLens's ml-latest-small or any folder in its format.
-- It needs sqlrec[xgboost].
--
--   sqlrec -f examples/movielens.sql --var data=ml-latest-small

-- Each user's last fifth plays the future.
CREATE OR REPLACE TABLE likes AS
SELECT userId, movieId, timestamp,
       percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) > 0.8 AS is_future
FROM '{{data}}/ratings.csv' WHERE rating >= 4;
CREATE OR REPLACE VIEW past AS FROM likes WHERE NOT is_future;

-- What the ranker knows and the first stage does not: how new and how liked a film is, and each user's habits.
-- It learns from each user's latest fifth, so these must come from before that, or they leak its answers.
CREATE OR REPLACE VIEW early AS
FROM past QUALIFY percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) <= 0.8;
CREATE OR REPLACE TABLE films AS
SELECT movieId, title, try_cast(regexp_extract(title, '\((\d{4})\)\s*$', 1) AS INT) AS year,
       count(userId) AS fans, 1970 + avg(timestamp) / 31557600 AS liked_in
FROM '{{data}}/movies.csv' LEFT JOIN early USING (movieId) GROUP BY ALL ORDER BY movieId;
CREATE OR REPLACE TABLE viewers AS
SELECT userId, 1970 + max(timestamp) / 31557600 AS last_seen, count(*) AS liked,
       round(avg(year), 3) AS usual_year, round(avg(ln(fans)), 3) AS usual_fans
FROM early JOIN films USING (movieId) GROUP BY userId;

FROM past TO TRAIN ItemKNN COLUMN userId FOR user COLUMN movieId FOR item COLUMN timestamp FOR time
INTO retriever;

-- The ranker learns to pick what each user went on to like from the first stage's candidates.
-- That is only a few thousand positives, so its trees are small.
FROM past JOIN viewers USING (userId) JOIN films USING (movieId)
TO TRAIN xgboost.gbtree
WITH train.negatives = 50, train.negatives_from = retriever,
     max_depth = 3, eta = 0.05, min_child_weight = 20, train.num_boost_round = 150
COLUMN last_seen, liked, usual_year, usual_fans FOR user COLUMN year, fans, liked_in FOR item
COLUMN timestamp FOR time INTO ranker;

FROM viewers TO RECOMMEND 10 FROM (FROM films) USING retriever THEN ranker INTO recommended;
SELECT rank, title, score FROM recommended WHERE userId = 1 ORDER BY rank;

FROM likes JOIN viewers USING (userId) WHERE is_future
TO EVALUATE retriever, retriever THEN ranker FROM (FROM films);
