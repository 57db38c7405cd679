"""Small: check digits are worked out in pure Python, for ranges of account numbers."""


def valid(first):
    count = 0
    for number in range(first, first + 45_000):
        digits = [int(digit) for digit in str(number)]
        count += (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
    return count


def job(client):
    return sum(client.gather(client.map(valid, range(10**9, 10**9 + 44 * 45_000, 45_000))))
