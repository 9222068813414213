-- Retrieve, rank and recommend, on GroupLens's ml-latest-small or any folder in its format.
--
--   sqlrec -f examples/movielens.sql --var data=ml-latest-small

CREATE OR REPLACE TABLE films AS
SELECT movieId, title, string_split(genres, '|') AS genres FROM '{{data}}/movies.csv';

CREATE OR REPLACE TABLE ratings AS
SELECT userId, movieId, rating >= 4 AS liked FROM '{{data}}/ratings.csv';

-- Retrieve: 50 candidates for each user, from all the films that they have not rated.
SELECT userId, movieId FROM ratings WHERE liked
TO TRAIN TwoTower COLUMN userId FOR user COLUMN movieId FOR item INTO retriever;

SELECT userId FROM ratings
TO RECOMMEND 50 FROM (SELECT movieId FROM films) EXCEPT (SELECT userId, movieId FROM ratings)
USING retriever INTO candidates;

-- Rank: the chance that the user would like each candidate.
SELECT userId, movieId, genres, liked FROM ratings JOIN films USING (movieId)
TO TRAIN DeepFM WITH validation.group = userId, train.epoch = 2 LABEL liked INTO ranker;

SELECT userId, movieId, title, genres FROM candidates JOIN films USING (movieId)
TO PREDICT ranked.chance USING ranker;

-- Recommend: the best ten.
CREATE OR REPLACE TABLE recommended AS
SELECT userId, row_number() OVER (PARTITION BY userId ORDER BY chance DESC) AS place, title, chance
FROM ranked QUALIFY place <= 10;

SELECT * FROM recommended WHERE userId = 1 ORDER BY place;
