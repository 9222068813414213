-- From ratings to lists, on GroupLens's ml-latest-small or any folder in its format.
--
--   sqlrec -f examples/recommend.sql --var data=ml-latest-small

CREATE OR REPLACE TABLE films AS SELECT movieId, title, genres FROM '{{data}}/movies.csv';

-- Each user's last fifth plays the future.
CREATE OR REPLACE TABLE likes AS
SELECT userId, movieId, timestamp,
       percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) > 0.8 AS is_future
FROM '{{data}}/ratings.csv' WHERE rating >= 4;

SELECT userId, movieId, genres, timestamp FROM likes JOIN films USING (movieId) WHERE NOT is_future
TO TRAIN Recommender WITH train.seconds = 30
COLUMN userId FOR user COLUMN movieId, genres FOR item COLUMN timestamp FOR time INTO rec;

SELECT userId, movieId FROM likes WHERE NOT is_future
TO TRAIN Popular COLUMN userId FOR user COLUMN movieId FOR item INTO popular;

-- Ten films for everyone.
SELECT userId FROM likes TO RECOMMEND 10 USING rec INTO suggestions;
SELECT rank, title FROM suggestions JOIN films USING (movieId) WHERE userId = 1 ORDER BY rank;

-- For a guest who has just liked two.
SELECT 'guest' AS userId TO RECOMMEND 5 FROM (SELECT movieId, title FROM films)
GIVEN (SELECT 'guest' AS userId, movieId FROM films WHERE title IN ('Alien (1979)', 'Blade Runner (1982)'))
USING rec;

SELECT movieId, title FROM films WHERE title = 'Toy Story (1995)'
TO RECOMMEND 5 SIMILAR FROM (SELECT movieId, title FROM films) USING rec;

SELECT userId, movieId FROM likes WHERE is_future TO EVALUATE rec, popular;
