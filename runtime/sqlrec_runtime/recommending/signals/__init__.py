"""What a log says about users, items and their pairs, for trees and rankers to order by."""
