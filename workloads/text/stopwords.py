"""Function words, by language. The English ones are those that Lucene drops."""

STOPWORDS = {
    "english": """
        a an and are as at be but by for if in into is it no not of on or such that the their then there
        these they this to was will with
    """,
    "spanish": """
        el la lo los las un una unos unas al del
        ante bajo con contra de desde durante en entre hacia hasta para por según sin sobre tras
        aunque como cuando donde ni pero porque pues que si sino
        él ella ellas ellos le les me mi mis nos se su sus te tu tus yo
        ese esa eso esos esas este esta esto estos estas cual quien
        es son era fue ser está están ha han hay más muy no también ya
    """,
    "portuguese": """
        as os um uma uns umas ao aos às da das do dos na nas no nos num numa pela pelas pelo pelos
        após até com contra de desde em entre para por sem sob sobre
        como mas nem onde ou pois porque quando que se
        ela elas ele eles eu lhe lhes me meu minha nós seu seus sua suas te tu você
        essa essas esse esses esta estas este estes isso isto qual quem
        são era foi ser está estão há tem já mais muito não também
    """,
}
