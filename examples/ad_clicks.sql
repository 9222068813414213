-- Ad clicks from lines such as: uid:93, age:41, interest:18|92|7, aid:87, ad_kw:94|39, label:1
-- Here the lines are made up. For a file: FROM read_csv('ads.txt', sep = '', columns = {line: 'TEXT'})

CREATE OR REPLACE TABLE ad_lines AS
SELECT format('uid:{}, age:{}, interest:{}|{}, aid:{}, ad_kw:{}|{}, label:{}',
              uid, 18 + uid % 50, uid % 8, 8 + uid % 90, aid, aid % 8, 8 + aid % 70,
              (hash('click' || n) % 100 < if(uid % 8 = aid % 8, 80, 8))::INT) AS line
FROM (SELECT n, hash('user' || n) % 2000 AS uid, hash('ad' || n) % 300 AS aid FROM range(30000) t(n));

CREATE OR REPLACE MACRO field(line, name) AS regexp_extract(line, '\b' || name || ':([^,]*)', 1);

SELECT field(line, 'uid') AS uid,
       field(line, 'age')::INT AS age,
       field(line, 'interest') AS interest,
       field(line, 'aid') AS aid,
       field(line, 'ad_kw') AS ad_kw,
       field(line, 'label')::INT AS label
FROM ad_lines
TO TRAIN DeepFM WITH model.hidden_units = [64, 32], train.epoch = 4, validation.split = 0.1
COLUMN EMBEDDING(uid, 16, min_count = 3), EMBEDDING(aid, 16),   -- a row for each id
       EMBEDDING(CATEGORY_ID(age, 120), 16),                    -- indexed
       EMBEDDING(SPARSE(interest, none, '|'), 16, mean),        -- mean-pooled
       EMBEDDING(SPARSE(ad_kw, none, '|'), 16, mean)
LABEL label INTO ad_ctr;
