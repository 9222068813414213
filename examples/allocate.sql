-- Offers under stock limits: each user gets at most 3, and no item goes out more often than its stock.
-- Run it with: sqlrec -f examples/allocate.sql

CREATE OR REPLACE TABLE purchases AS
SELECT DISTINCT n % 300 AS user_id,
       (n % 3 * 10 + floor(20 * pow(hash('item' || n) % 1000 / 1000, 2)))::INT AS item_id
FROM range(2400) t(n);

CREATE OR REPLACE TABLE inventory AS SELECT n AS item_id, 15 + n % 4 * 5 AS stock FROM range(40) t(n);

SELECT user_id, item_id FROM purchases
TO TRAIN ItemKNN COLUMN user_id FOR user COLUMN item_id FOR item INTO similar_items;

-- More candidates than offers, so that a user has others to fall back on
SELECT DISTINCT user_id FROM purchases TO RECOMMEND 12 USING similar_items INTO candidates;

SELECT user_id, item_id, score, stock FROM candidates JOIN inventory USING (item_id)
TO MAXIMIZE SUM(score * pick)
CONSTRAINT SUM(pick) <= 3 GROUP BY user_id,
           SUM(pick) <= stock GROUP BY item_id
WITH variables = "pick(user_id, item_id)", var_type = "Binary"
INTO offers;

-- Where each user's own top 3 would have run out
SELECT item_id, stock, count(*) FILTER (rank <= 3) AS wanted, sum(pick) AS offered
FROM candidates JOIN offers USING (user_id, item_id) JOIN inventory USING (item_id)
GROUP BY ALL ORDER BY wanted DESC, item_id LIMIT 5;
