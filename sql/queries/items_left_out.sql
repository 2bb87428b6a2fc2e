-- Which items are not in the link, and why?
SELECT domain, cycle, excluded_because, count(*) AS n_items, string_agg(item, ', ' ORDER BY item) AS items
FROM item_parameters
WHERE is_headline AND NOT in_link
GROUP BY domain, cycle, cycle_order, excluded_because
ORDER BY domain, cycle_order, excluded_because;
