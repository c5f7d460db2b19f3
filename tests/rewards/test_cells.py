"""Real spellings that must be right, and near misses that must stay wrong."""

import pytest

from rowcall.rewards.scorer.answers import answer_in, is_right_answer, word_f1
from rowcall.rewards.scorer.cells import Rule, supports
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.scorer.verdicts import Verdicts

ANY, EXACT, JUDGED = Rule(), Rule(("exact_match",)), Rule(("llm_judge",), criterion="The same thing.")
NUMBER, NEAR = Rule(("number_near",)), Rule(("number_near",), criterion=0.05)
DATE, URL, WITHIN = Rule(("date_near",)), Rule(("url_match",)), Rule(("in_match",))


def pairs(text):
    """Lines of `gold = answer ¦ answer`."""
    lines = (line.strip().partition(" = ") for line in text.strip().splitlines())
    return [(gold, answer) for gold, _, answers in lines for answer in answers.split(" ¦ ")]


SAME_NUMBERS = """
    1200000 = 1,200,000 ¦ 1.2 million ¦ 1.2M ¦ 1.2e6 ¦ 1.2×10⁶ ¦ 1 200 000 ¦ 1.200.000 ¦ 1'200'000 ¦ 12,00,000
    1200000 = 120万 ¦ 一百二十万 ¦ 1200000.0 ¦ １２０００００ ¦ 1200k ¦ 1,2 million ¦ **1,200,000** ¦ $1.2m ¦ 1.2E+06
    120,000,000 = 1亿2000万 ¦ 1.2亿 ¦ 一亿二千万 ¦ 0.12 bn
    113000000 = 1.13亿
    35000 = 三万五千 ¦ 三万五 ¦ 3万5千 ¦ 3.5万 ¦ 35 thousand
    30005 = 三万零五
    3.5 = 3,5 ¦ 3.50 ¦ 三点五 ¦ +3.5
    0.5 = .5 ¦ 50% ¦ 50 percent ¦ 百分之五十 ¦ 0,500
    -5 = −5 ¦ -$5 ¦ $-5 ¦ 负五 ¦ –5
    1234.56 = 1.234,56 ¦ 1 234,56 ¦ 1,234.56
    12% = 12 % ¦ 12.0％ ¦ 120‰
    21 = twenty-one ¦ 二十一 ¦ 21st
    31 km² = 31 sq km ¦ 3,100 ha ¦ 31平方公里 ¦ 31
    95分钟 = 95 min ¦ 1h 35min ¦ 1小时35分钟
    4分3秒 = 243 s
    5 km = 5,000 m ¦ 5千米 ¦ 五公里
    $1.2 billion = US$1.2bn ¦ 12亿美元 ¦ 1,200 million dollars ¦ 1200000000
"""
OTHER_NUMBERS = """
    1234567 = 1234568 ¦ 1,234,566 ¦ 1.234567 ¦ 1.2 million
    1.2 million = 1.2 billion ¦ 1.2 ¦ 1.2万
    3万 = 3 ¦ 3亿
    5 = -5 ¦ −5 ¦ .5 ¦ 50 ¦ 5 or 7 ¦ 7 or 5 ¦ 5-7 ¦ 5/7 ¦ 5, 7 ¦ 5 (or 7) ¦ 5或7 ¦ 5 or unknown ¦ banana ¦ N/A ¦ 1e999
    35 = 3,5 ¦ 3 5 6
    5 km = 5 miles ¦ 5 m ¦ 5 kg
    $5 = €5 ¦ 5 HKD 7
    1191港元 = 1191美元
    NA = banana ¦ 0 ¦ unknown
    1：5 = 1:7
"""
SAME_DATES = """
    2020-03-05 = March 5, 2020 ¦ 5 March 2020 ¦ Mar. 5th, 2020 ¦ 5th of March, 2020 ¦ 2020/3/5 ¦ 03/05/2020 ¦ 3/5/20
    2020-03-05 = 2020年3月5日 ¦ 二〇二〇年三月五日 ¦ 05.03.2020 ¦ 5-Mar-20 ¦ 2020-03-05 00:00:00 ¦ 20200305
    2020-03-05 = Thursday, March 5, 2020 ¦ 2020.03.05 ¦ 2020-03-05T00:00:00Z ¦ Mar 05 2020
    2020-03-25 = 25/03/2020 ¦ 25-03-2020
    2020-03 = March 2020 ¦ 2020年3月 ¦ 03/2020 ¦ Mar-2020
    2020 = 2020年
    公元前297年 = 297 BC
    04 Nov = November 4 ¦ 11月4日
"""
OTHER_DATES = """
    2020-03-05 = 2021-03-05 ¦ 2020-05-03 ¦ 2020 ¦ March 5 ¦ 2020-03-05 or 2021-03-05 ¦ 2020-03-05, 2021-01-01 ¦ nan
    2020-03-05 = 2020-02-30 ¦ 1603-03-24 ¦ banana
    not announced = banana ¦ 2020-03-05
    2020年 = 2021年 ¦ 2019-12-31
    公元前297年 = 297年
"""
SAME_NAMES = """
    Côte d’Ivoire = Cote d'Ivoire ¦ CÔTE D'IVOIRE
    《假行僧》 = 假行僧 ¦ “假行僧”
    乔斯·韦登 = 乔斯•韦登 ¦ 乔斯 韦登
    中国地质大学(北京) = 中国地质大学（北京）
    The Eras Tour = Eras Tour ¦ *The Eras Tour* ¦ [The Eras Tour](https://example.org/eras) ¦ The Eras Tour[3]
    St. Louis = St Louis
    U.S.A. = USA
    Rolls-Royce = Rolls Royce
    Simon & Garfunkel = Simon and Garfunkel
    AMD Radeon™ Graphics = AMD Radeon Graphics
    Trick or Treat = trick or treat!
"""
OTHER_NAMES = """
    Alien = Aliens ¦ Alien 3 ¦ Alien or Dune ¦ Alien/Dune ¦ Not Alien
    C++ = C ¦ C#
    A+ = A ¦ A-
    Austria = Australia
    Android 5.1 = Android 51 ¦ Android 5.10
    21-11 = 2111 ¦ 21.11
    007 = 7
    1917 = 1917 Remastered
    北京大学 = 北京 ¦ 南京大学 ¦ 北京大学或清华大学
    がっこう = かっこう
    12345678901234567890 = 12345678901234567891
"""


@pytest.mark.parametrize(("gold", "answer"), pairs(SAME_NUMBERS))
def test_spellings_of_a_number(gold, answer):
    assert NUMBER.decide(answer, gold) and ANY.decide(answer, gold) and JUDGED.decide(answer, gold)


@pytest.mark.parametrize(("gold", "answer"), pairs(OTHER_NUMBERS))
def test_other_numbers(gold, answer):
    assert NUMBER.decide(answer, gold) is False and not ANY.decide(answer, gold)


@pytest.mark.parametrize(("gold", "answer"), pairs(SAME_DATES))
def test_spellings_of_a_date(gold, answer):
    assert DATE.decide(answer, gold) and ANY.decide(answer, gold)


@pytest.mark.parametrize(("gold", "answer"), pairs(OTHER_DATES))
def test_other_dates(gold, answer):
    assert DATE.decide(answer, gold) is False and not ANY.decide(answer, gold)


@pytest.mark.parametrize(("gold", "answer"), pairs(SAME_NAMES))
def test_spellings_of_a_name(gold, answer):
    assert ANY.decide(answer, gold) and JUDGED.decide(answer, gold)


@pytest.mark.parametrize(("gold", "answer"), pairs(OTHER_NAMES))
def test_other_names(gold, answer):
    assert not (ANY.decide(answer, gold) or JUDGED.decide(answer, gold) or EXACT.decide(answer, gold))


@pytest.mark.parametrize(
    ("rule", "gold", "answer", "verdict"),
    [
        (NEAR, "100", "105", True),
        (NEAR, "100", "105.01", False),
        (NEAR, "-100", "-96", True),
        (NEAR, "0", "0.001", False),
        (NEAR, "1.2 million", "about 1,190,000 people (2020)", True),
        (NEAR, "1200", "1,200 in 2020", True),
        (NEAR, "5", "No.5", True),
        (NEAR, "97.00%", "97", True),
        (NEAR, "1916 ft", "584 m", True),
        (NEAR, "约4.7s走完一格", "4.7秒", True),
        (NEAR, "60~80", "60", True),
        (NEAR, "9160亿美元", "$900 billion", True),
        (NEAR, "9160亿美元", "900000000000", False),
        (DATE, "2020-03-05", "2020-04-05", True),
        (DATE, "2020-03-05", "2020-04-06", False),
        (DATE, "2020-03-20", "March 2020", True),
        (DATE, "1994", "Feb 01, 1994", True),
        (DATE, "1994", "-, 1994", True),
        (DATE, "2025年5月9日至5月15日18:00", "2025-05-09 to 2025-05-15", True),
        (DATE, "2025年5月9日至5月15日18:00", "2025-05-09 to 2025-09-15", False),
        (DATE, "2025年3月10日—19日（现场报名）", "2025-03-10 to 2025-03-19", True),
        (ANY, "2020-03-05", "2020-03-06", False),
        (ANY, "Peking University", "北京大学", None),
        (JUDGED, "100", "101", None),
        (JUDGED, "Oslo", "Oslo or Bergen", False),
        (JUDGED, "Oslo", "", False),
        (EXACT, "1990", "1990.0", True),
        (EXACT, "GeForce GT 710", "geforce gt710", True),
        (EXACT, "2024-11-22", "22 November 2024", False),
        (EXACT, "", "N/A", True),
        (EXACT, "NA", "N/A", True),
        (EXACT, "NA", "", False),
        (EXACT, "None", "null", False),
        (Rule(("exact_match",), ("extract_number",)), "8 cores", "8-core", True),
        (Rule(("exact_match",), ("norm_date",)), "2020-03-05", "5 March 2020", True),
        (Rule(("number_near", "exact_match"), criterion=0.1), "100", "101", False),
        (URL, "https://www.ox.ac.uk/", "http://ox.ac.uk/about", True),
        (URL, "https://www.ox.ac.uk/", "www.ox.ac.uk", True),
        (URL, "https://www.ox.ac.uk/", "https://ox.ac.uk https://cam.ac.uk", False),
        (URL, "https://www.ox.ac.uk/", "https://ox.ac.uk.example.org", False),
        (URL, "https://www.ox.ac.uk/", "https://ox.ac.uk@example.org", False),
        (URL, "none yet", "banana", False),
        (WITHIN, "Paris, France", "paris", True),
        (WITHIN, "Paris, France", "a", False),
        (WITHIN, "Paris, France", "", False),
    ],
)
def test_each_metric(rule, gold, answer, verdict):
    assert rule.decide(answer, gold) is verdict


@pytest.mark.parametrize(
    ("answer", "accepted", "right"),
    [
        ("the Beatles.", ["Beatles"], True),
        ("a spirit", ["spirit"], True),
        ("USA", ["United States", "U.S.A."], True),
        ("$1,000", ["1000"], True),
        ("b,e", ["b, e"], True),
        ("3.0; 4", ["3, 4"], True),
        ("e, b", ["b, e"], False),
        ("yes or no", ["yes"], False),
        ("Paris, London, Rome", ["Paris"], False),
        ("1.5", ["15"], False),
        ("-5", ["5"], False),
        ("", ["Paris"], False),
    ],
)
def test_short_answers(answer, accepted, right):
    assert is_right_answer(answer, accepted, "?", Verdicts()) is right


def test_the_labelled_answer_of_a_response_is_taken():
    responses = (
        "I guess Rome.\n**Final answer:** Paris",
        "不是罗马。最终答案：Paris",
        "<answer>\nParis\n</answer>",
        "Paris",
    )
    assert {answer_in(response).strip("* ") for response in responses} == {"Paris"}
    assert word_f1("the Eiffel tower, Paris", ["Eiffel Tower"]) == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("text", "value", "shown"),
    [
        ("born in 1957.", "1957", True),
        ("born in 1957.", "5", False),
        ("grew by 5.2%", "5", False),
        ("12,500 km", "500 km", False),
        ("Canada", "Ada", False),
        ("Canada and  ADA", "Ada", True),
        ("首都是北京市", "北京", True),
        ("anything", " ", False),
    ],
)
def test_a_page_shows_a_value_only_whole(text, value, shown):
    assert shows(text, value) is shown and supports(text, value) is shown


def test_a_year_in_brackets_is_not_added_to_the_number_before_it():
    page = "31.725 million (2024 est.)"
    assert supports(page, "31725000") and not supports(page, "31727024")


def test_a_page_supports_another_spelling_of_its_numbers_and_dates():
    page = "Founded on 5 March 1920, it has 1.2 million people."
    assert [supports(page, value) for value in ("1920-03-05", "1,200,000", "1920-03-06", "1.3M")] == [
        True,
        True,
        False,
        False,
    ]
