-- From a shop's orders to its lists, on UCI's Online Retail (Chen, Sain and Guo, 2012).
-- The folder has events.parquet, with a row for each line of an order, and items.parquet.
--
--   sqlrec -f examples/shop.sql --var data=retail

CREATE OR REPLACE TABLE products AS
SELECT item_id, trim(description) AS title FROM '{{data}}/items.parquet';

-- A cancelled line undoes a purchase. Postage and fees have codes that start with a letter.
CREATE OR REPLACE TABLE orders AS
SELECT user_id, item_id, time, if(cancelled, 'refund', 'purchase') AS event
FROM '{{data}}/events.parquet'
WHERE user_id IS NOT NULL AND regexp_matches(item_id, '^[0-9]');

FROM orders JOIN products USING (item_id)
TO TRAIN Recommender WITH model.goal = 'purchase', model.undo = 'refund', model.repeat = true
COLUMN user_id FOR user COLUMN item_id, title FOR item
COLUMN time FOR time COLUMN event FOR kind INTO home;

-- Every customer's home page, with the reason for each item
SELECT DISTINCT user_id FROM orders
TO RECOMMEND 10 FROM (FROM products) WITH recommend.reasons = true USING home INTO home_page;
SELECT rank, title, reason, because FROM home_page WHERE user_id = 12347 ORDER BY rank;

-- Buy it again
SELECT 12347 AS user_id
TO RECOMMEND 5 FROM (FROM products) WITH recommend.repeat = only USING home INTO buy_it_again;
SELECT rank, title, score FROM buy_it_again ORDER BY rank;

-- Bought together with a green teacup
SELECT '22697' AS item_id TO RECOMMEND 5 SIMILAR FROM (FROM products) USING home INTO bought_together;
SELECT rank, similar_title FROM bought_together ORDER BY rank;

-- What to show beside a product that has only a title so far
SELECT 'NEW-1' AS item_id, 'Vintage Christmas hot water bottle' AS title
TO RECOMMEND 5 SIMILAR FROM (FROM products) USING home INTO beside_the_new;
SELECT rank, similar_title FROM beside_the_new ORDER BY rank;
