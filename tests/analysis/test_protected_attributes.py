import pytest

from neurode.analysis.protected_attributes import find_protected_columns

NAMES = {
    "race": "race,RACE1,derived_race,applicant_race-1,co-applicant_race_name_2,BoRace,afam,black,"
    "is_white,race_ethnicity,tract_minority_population_percent",
    "sex": "Sex,applicant_sex,applicantsex,CODE_GENDER,BorrowerGender,is_female,male,SEXCD",
    "ethnicity": "derived_ethnicity,Ethnic Group,BoEth,hispanic,national_origin,nationality",
    "religion": "religion,Religious affiliation,HMDAReligion",
}


@pytest.mark.parametrize("attribute", NAMES)
def test_usual_names_are_recognized(attribute):
    names = NAMES[attribute].split(",")
    assert find_protected_columns(names) == dict.fromkeys(names, attribute)


def test_similar_names_are_not_recognized():
    names = (
        "trace,essex,embrace,grace_period,Middlesex,terrace,sextile,engendered,race_fuel,method,"
        "inner_race_temp,black_smoke,white_noise,ethanol,eth_pct,minority_interest,origination,age"
    )
    assert find_protected_columns(names.split(",")) == {}
