-- From a table of events to lists. Run quickstart.sql first, which makes `clicks`.

FROM clicks WHERE clicked
TO TRAIN Recommender WITH train.seconds = 5
COLUMN user_id FOR user COLUMN item_id FOR item COLUMN shown_at FOR time INTO rec;

SELECT 7 AS user_id TO RECOMMEND 5 USING rec;
